"""For a machine with a GPU but no TensorRT."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from edgesr.catalog import find_weights
from edgesr.channels.config import PRESETS
from edgesr.evaluation.damage import damage_picture, to_tensor
from edgesr.evaluation.samples import TESTING, sample_photos
from edgesr.networks.model_file import load_model
from edgesr.runtime.backends.tensorrt.backend import TrtBackend
from edgesr.runtime.media.pictures import read_bgr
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
@torch.no_grad()
def test_casr_nano_loses_under_0_05_db_in_torchs_fp16(device):
    photo = read_bgr(sample_photos(TESTING)[0])[:192, 128:384]
    low_res, target = (
        to_tensor(damage_picture(photo, PRESETS["moderate"], 0, 4)[0]),
        to_tensor(photo),
    )
    network = load_model(find_weights("casr-nano")).network
    full, half = (
        network(low_res),
        network.to(device).half()(low_res.to(device).half()).float().cpu(),
    )
    assert 10 * ((half - target).square().mean() / (full - target).square().mean()).log10() < 0.05
