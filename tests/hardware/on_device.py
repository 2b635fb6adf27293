"""The tests that need a real GPU with TensorRT. On the board, after setup.sh:

    python3 tests/hardware/on_device.py BUNDLE

They need only this file and the bundle, whose own edgesr.pyz they test, on a copy. Python 3.6.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SETTINGS = argparse.Namespace(folder=None, frames=None)


def edgesr(command, *options):
    """Run a command on the bundle. Returns its exit status and its JSON."""
    folder = str(SETTINGS.folder)
    line = [sys.executable, f"{folder}/edgesr.pyz", command, folder, "--json", *options]
    done = subprocess.run(line, stdout=subprocess.PIPE)
    return done.returncode, json.loads(done.stdout or b"{}")


def psnr(actual, expected):
    error = np.mean(np.square(actual.astype(float) - expected))
    return 10 * np.log10(255**2 / max(error, 1e-9))


def as_picture(tensor):
    return np.rint(tensor[0, ::-1].transpose(1, 2, 0).clip(0, 1) * 255).astype(np.uint8)


class OnDevice(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        status, cls.built = edgesr("build")
        if status:
            raise RuntimeError("`build` failed; its message is above.")
        cls.bundle = read_bundle(SETTINGS.folder)

    def engines(self):
        """Each graph's TensorRT backend, with an input of the kind that it meets in use."""
        for name, graph in self.bundle.graphs.items():
            with np.load(str(graph.reference)) as reference:
                tensor = reference["input"].astype(np.float32)
            with open_backend(self.bundle, name, "tensorrt") as backend:
                yield backend, as_picture(tensor) if graph.input.is_picture else tensor

    def test_engines_have_the_fastest_precision_and_are_checked(self):
        usable = ["INT8"] * open_gpu().has_int8 + ["FP16", "FP32"]
        for graph, engine in zip(self.bundle.graphs.values(), self.built["engines"]):  # noqa: B905
            fastest = next(precision for precision in usable if precision in graph.files)
            self.assertEqual((engine["precision"], engine["checked"]), (fastest, True))

    def test_a_replayed_stream_gives_the_frames_of_one_that_is_launched_layer_by_layer(self):
        for backend, example in self.engines():
            replayed, launched = {}, {}
            frames = [np.roll(example, shift, -2) for shift in range(4)]
            expected = [backend.infer(x, state=launched, lap=lambda stage: None) for x in frames]
            actual = [backend.infer(x, state=replayed) for x in frames]
            np.testing.assert_array_equal(actual, expected)

    def test_doctor_finds_no_problem(self):
        findings = edgesr("doctor")[1]["findings"]
        self.assertEqual([f for f in findings if f["status"] == "problem"], [])

    def test_tensorrt_agrees_with_onnx_runtime_on_the_cpu(self):
        for backend, example in self.engines():
            exact = backend.graph._replace(files={"FP32": backend.graph.onnx})
            with OrtBackend(exact, "cpu", None) as cpu:
                scale = 1 if backend.graph.output.is_picture else 255
                agreement = psnr(scale * backend.infer(example), scale * cpu.infer(example))
            self.assertGreater(
                agreement, (40 if scale == 1 else 30) - 6 * (backend.precision == "INT8")
            )

    def test_the_kernels_convert_as_numpy_does(self):
        for backend, example in self.engines():
            tensor = example
            if backend.graph.input.is_picture:
                tensor = example[:, :, ::-1].transpose(2, 0, 1)[None] / np.float32(255)
            expected = backend.infer_tensor(tensor)
            if backend.graph.output.is_picture:
                expected = as_picture(expected)
            np.testing.assert_allclose(backend.infer(example), expected, atol=1e-3)

    def test_frames_from_another_thread_are_the_same_every_time(self):
        for backend, example in self.engines():
            first = backend.infer(example)
            with ThreadPoolExecutor(1) as pool:
                for _ in range(SETTINGS.frames):
                    pool.submit(backend.infer, np.zeros_like(example)).result()
                    np.testing.assert_array_equal(
                        pool.submit(backend.infer, example).result(), first
                    )

    def test_a_damaged_engine_is_rebuilt(self):
        path = Path(self.built["engines"][0]["path"])
        path.write_bytes(path.read_bytes()[:100])
        status, report = edgesr("build")
        self.assertEqual((status, report["engines"][0]["reused"]), (0, False))

    def test_the_board_s_budget_holds(self):
        target = this_board() or "jetson-nano"
        _, report = edgesr("bench", "--target", target, "--frames", str(SETTINGS.frames))
        print(json.dumps(report, indent=2))
        self.assertTrue(report["backend"].startswith("TensorRT"))
        self.assertNotEqual(report["verdict"], "fail", report["checks"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--frames", type=int, default=200)
    parser.parse_args(namespace=SETTINGS)
    if not (SETTINGS.bundle / "edgesr.pyz").is_file():
        sys.exit(f"{SETTINGS.bundle} has no edgesr.pyz. Give a folder from `edgesr export`.")
    with tempfile.TemporaryDirectory() as scratch:
        SETTINGS.folder = Path(scratch, "bundle")
        shutil.copytree(SETTINGS.bundle, SETTINGS.folder, ignore=shutil.ignore_patterns("*.engine"))
        sys.path.insert(0, str(SETTINGS.folder / "edgesr.pyz"))
        from edgesr.runtime.launch import prepare

        prepare(sys.path[0])  # Before numpy, which it makes importable.
        import numpy as np

        from edgesr.runtime.backends import open_backend
        from edgesr.runtime.backends.ort import OrtBackend
        from edgesr.runtime.backends.tensorrt.gpu import open_gpu
        from edgesr.runtime.bench.boards import this_board
        from edgesr.runtime.inference.foreign import read_bundle

        unittest.main(argv=sys.argv[:1], verbosity=2)
