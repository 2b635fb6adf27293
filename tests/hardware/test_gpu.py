"""For a machine with a GPU but no TensorRT."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.cuda import EDGE_MODELS, in_fp16
from edgesr.catalog import find_weights
from edgesr.evaluation.damage import to_tensor
from edgesr.evaluation.samples import TESTING, sample_photos
from edgesr.networks.model_file import load_model
from edgesr.runtime.backends.tensorrt.backend import TrtBackend
from edgesr.runtime.media.pictures import read_bgr
from edgesr.tasks import task_of
from tests.runtime.bundles import noise_picture, tiny_casr
from tests.runtime.machines import gpu

__all__ = ["gpu"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class WithoutEngine(TrtBackend):
    """The backend's own context, buffers, copies and kernels, around a x2 enlargement by numpy."""

    def _load(self, trt, plan):
        pass

    def _enqueue(self):
        tensor = np.empty(self.graph.input.shape, np.float32)
        self._gpu.cuda.memcpy_dtoh_async(tensor, self._buffers["picture"], self._stream)
        self._stream.synchronize()
        doubled = tensor.repeat(2, 2).repeat(2, 3)
        self._gpu.cuda.memcpy_htod_async(self._buffers["restored"], doubled, self._stream)
        self._stream.synchronize()


class Copying(WithoutEngine):
    """Its model is a copy on the GPU, which a CUDA graph can record."""

    def _enqueue(self):
        self._copy(self.graph.output, "restored", "picture")


@pytest.fixture(params=[pytest.param("real", marks=needs_gpu), "double"])
def pycuda(request, gpu):
    if request.param == "real":
        pytest.importorskip("pycuda.driver")
    else:
        gpu()


def test_the_driver_records_and_replays_pycuda_s_kernels(pycuda, tmp_path):
    graph, picture = tiny_casr(tmp_path, (321, 180), 1).graph("model"), noise_picture((321, 180))
    with Copying(SimpleNamespace(__version__=""), graph, b"", "") as backend:
        for turned in (picture, picture[::-1], picture[:, ::-1]):
            np.testing.assert_array_equal(backend.infer(turned), turned)
        assert backend._replay.is_recorded


def test_frames_cross_the_gpu_unchanged_from_another_thread(pycuda, tmp_path):
    graph, picture = tiny_casr(tmp_path, (321, 180)).graph("model"), noise_picture((321, 180))
    with (
        WithoutEngine(SimpleNamespace(__version__=""), graph, b"", "") as backend,
        ThreadPoolExecutor(1) as thread,
    ):
        output = thread.submit(backend.infer, picture).result()
    np.testing.assert_array_equal(output, picture.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_gpu), "cpu"])
@pytest.mark.parametrize("name", EDGE_MODELS)
@torch.no_grad()
def test_an_edge_model_loses_under_0_05_db_in_torchs_fp16(name, device):
    side = 384 if device == "cuda" else 64
    target = to_tensor(read_bgr(sample_photos(TESTING)[0])[:side, 128 : 128 + side].copy())
    full, half = (load_model(find_weights(name)).network for _ in range(2))
    in_fp16(half.to(device))

    def error(network, inputs, place):
        task, output = task_of(network), None
        for graph in task.graphs().values():
            inputs = inputs if output is None else [task.channel(output)]
            output = graph.module(*(x.to(*place) for x in inputs))
            output = (output[0] if isinstance(output, tuple) else output).float().cpu()
        return (output.clamp(0, 1) - target).square().mean()

    for named in task_of(full).check_inputs([target] * 3):
        ratio = error(half, named.values(), (device, torch.half)) / error(
            full, named.values(), ("cpu",)
        )
        assert ratio != 1
        assert 10 * ratio.log10() < 0.05
