"""Every speed and memory target, in one run on an otherwise idle Linux machine.

python -m benchmarks.speed [--peer MODEL.onnx] [--data DIR] [--write docs/results.md]

It takes about 20 minutes. DIR holds kodak and kodak-x4/PRESET, on which INT8's loss is measured.
"""

import argparse
import os
import re
import sys
import tempfile
import warnings
from itertools import chain
from pathlib import Path

import onnxruntime
import torch

from benchmarks import cuda, growth, interfaces, networks
from benchmarks.tools import markdown, publish


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--peer", type=Path, help="a x4 ONNX model; default: a plain stack")
    parser.add_argument("--data", type=Path, help="the folder of test sets")
    parser.add_argument("--write", type=Path, help="the page whose tables to replace")
    options = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        parts = [
            networks.compare(folder, options.peer),
            networks.int8_loss(folder, options.data) if options.data else (),
            interfaces.overheads(folder),
            growth.memory(folder),
            growth.scaling(folder),
            growth.data_wait(folder),
        ]
        if torch.cuda.is_available():
            parts += [cuda.compare(), growth.data_wait(folder, "cuda")]
        for row in chain(*parts):
            print(*row.cells(), sep=" | ", file=sys.stderr)
            rows.append(row)
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["a CPU"]
    machine = f"{cpu[0]}, {os.cpu_count()} cores, ONNX Runtime {onnxruntime.__version__}."
    table = markdown([["What", "Measured", "Target", "Met"], *(row.cells() for row in rows)])
    publish(options.write, "speed", f"{machine}\n\n{table}")
    publish(options.write, "nano", markdown(networks.nano_table()))


if __name__ == "__main__":
    main()
