"""Every speed and memory target, in one run on an otherwise idle Linux machine.

python -m benchmarks.speed [--peer MODEL.onnx] [--write docs/results.md]
"""

import argparse
import os
import re
import tempfile
import warnings
from pathlib import Path

import onnxruntime
import torch

from benchmarks import cuda, growth, interfaces, networks
from benchmarks.tools import markdown, publish


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--peer", type=Path, help="a x4 ONNX model; default: a plain stack")
    parser.add_argument("--write", type=Path, help="the page whose tables to replace")
    options = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = [
            *networks.compare(folder, options.peer),
            *interfaces.overheads(folder),
            *growth.memory(folder),
            *growth.scaling(folder),
            *growth.data_wait(folder),
        ]
        if torch.cuda.is_available():
            rows += [*cuda.compare(), *growth.data_wait(folder, "cuda")]
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["a CPU"]
    machine = f"{cpu[0]}, {os.cpu_count()} cores, ONNX Runtime {onnxruntime.__version__}."
    table = markdown([["What", "Measured", "Target", "Met"], *(row.cells() for row in rows)])
    publish(options.write, "speed", f"{machine}\n\n{table}")
    publish(options.write, "nano", markdown(networks.nano_table()))


if __name__ == "__main__":
    main()
