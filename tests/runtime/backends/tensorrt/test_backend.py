import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from edgesr.runtime.backends import STAGES, NonFiniteOutput, open_backend
from edgesr.runtime.backends.tensorrt import backend as trt
from edgesr.runtime.backends.tensorrt.engines import build_engines
from edgesr.runtime.backends.tensorrt.gpu import TensorRTMissing, find_nvcc
from edgesr.runtime.common.errors import EdgesrError
from tests.runtime.bundles import noise_picture, tiny_casr, tiny_codec
from tests.runtime.doubles import VERSIONS
from tests.runtime.machines import NANO

SIZE = (23, 14)  # More pixels than one block of threads, and not a multiple of it.
PICTURE = noise_picture(SIZE)
DOUBLED = PICTURE.repeat(2, 0).repeat(2, 1)


@pytest.mark.parametrize("version", VERSIONS)
def test_each_generation_restores_a_picture(gpu, tmp_path, version):
    gpu(version)
    with open_backend(tiny_casr(tmp_path, SIZE)) as backend:
        assert backend.description == f"TensorRT {version} FP16 on NVIDIA Tegra X1 (sm_53)"
        np.testing.assert_array_equal(backend.infer(PICTURE), DOUBLED)


@pytest.mark.parametrize("version", VERSIONS)
def test_each_generation_runs_both_sides_of_a_codec(gpu, tmp_path, version):
    gpu(version)
    codec = tiny_codec(tmp_path, SIZE)
    with open_backend(codec, "encoder") as encoder, open_backend(codec, "decoder") as decoder:
        symbols = encoder.infer(PICTURE)
        np.testing.assert_array_equal(decoder.infer(np.asfortranarray(symbols)), PICTURE)
    with open_backend(codec, "encoder", "cpu") as cpu:
        np.testing.assert_allclose(symbols, cpu.infer(PICTURE), atol=3e-3)


@pytest.mark.parametrize("gain", [1.7, -1.0])
def test_the_kernel_rounds_and_clips(gpu, tmp_path, gain):
    gpu()
    bundle = tiny_casr(tmp_path, SIZE, gain=gain)
    build_engines(bundle, fp32=True)
    with open_backend(bundle) as backend:
        assert np.abs(backend.infer(PICTURE) - np.clip(DOUBLED * gain, 0, 255)).max() < 0.501


def test_frames_allocate_nothing_and_cross_as_bytes(gpu, tmp_path):
    machine = gpu()
    with open_backend(tiny_casr(tmp_path, SIZE)) as backend:
        before = machine.allocations, len(machine.streams)
        machine.copied_bytes = 0
        first = backend.infer(PICTURE)
        assert machine.copied_bytes == PICTURE.nbytes + DOUBLED.nbytes + 4  # 4: the NaN flag.
        np.testing.assert_array_equal(backend.infer(PICTURE[::-1]), DOUBLED[::-1])
        assert (machine.allocations, len(machine.streams)) == before
    np.testing.assert_array_equal(first, DOUBLED)


def test_other_threads_may_infer_and_close(gpu, tmp_path):
    gpu()
    backend = open_backend(tiny_casr(tmp_path, SIZE))
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(pool.submit(backend.infer, PICTURE).result(), DOUBLED)
        pool.submit(backend.close).result()
    backend.close()


def test_each_stage_is_complete_when_it_is_timed(gpu, tmp_path):
    machine = gpu()
    waiting = {}
    with open_backend(tiny_casr(tmp_path, SIZE)) as backend:
        backend.infer(
            PICTURE, lap=lambda stage: waiting.update({stage: any(machine.streams.values())})
        )
    assert waiting == dict.fromkeys(STAGES, False)


def test_a_non_finite_frame_is_reported_and_the_next_is_fine(gpu, tmp_path):
    gpu()
    with open_backend(tiny_codec(tmp_path, SIZE), "decoder") as decoder:
        symbols = np.zeros(decoder.graph.input.shape, np.float32)
        spoilt = symbols.copy()
        spoilt[0, 0, 3, 3] = np.inf
        for call in (decoder.infer, decoder.infer_tensor):
            with pytest.raises(NonFiniteOutput):
                call(spoilt)
        assert (decoder.infer(symbols) == 128).all()


def test_a_portrait_frame_is_refused_with_the_right_shape(gpu, tmp_path):
    gpu()
    with open_backend(tiny_casr(tmp_path, SIZE)) as backend:  # noqa: SIM117
        with pytest.raises(EdgesrError, match=r"takes NCHW \[1, 3, 14, 23\]"):
            backend.infer(PICTURE.transpose(1, 0, 2))


@pytest.mark.parametrize(
    ("fault", "message"),
    [("execute", "failed to run"), ("context", "not enough GPU"), ("mem_alloc", "out of memory")],
)
def test_failures_are_named_and_release_everything(gpu, tmp_path, fault, message):
    gpu().faults.add(fault)
    with pytest.raises(EdgesrError, match=message):
        open_backend(tiny_casr(tmp_path, SIZE))


def test_auto_uses_onnx_runtime_for_a_dynamic_shape(gpu, tmp_path):
    gpu()
    bundle = tiny_casr(tmp_path)
    assert open_backend(bundle).description.startswith("ONNX Runtime")
    with pytest.raises(EdgesrError, match="no fixed size"):
        open_backend(bundle, backend="tensorrt")


def test_a_jetson_is_told_when_it_falls_back(gpu, board, tmp_path, caplog):
    gpu().has_gpu = False
    board(NANO)
    bundle = tiny_casr(tmp_path, SIZE)
    assert open_backend(bundle).description.startswith("ONNX Runtime")
    assert "video group" in caplog.text
    with pytest.raises(TensorRTMissing):
        open_backend(bundle, backend="tensorrt")


@pytest.mark.skipif(not find_nvcc(), reason="nvcc is not installed")
def test_nvcc_compiles_the_kernels(tmp_path):
    source = Path(trt.__file__).with_name("convert.cu").read_text()
    (tmp_path / "kernels.cu").write_text(f'extern "C" {{\n{source}\n}}\n')  # As pycuda wraps it.
    command = [find_nvcc(), "--cubin", "--Werror", "all-warnings", "kernels.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    cubin = (tmp_path / "kernels.cubin").read_bytes()
    assert b"\0picture_to_tensor\0" in cubin and b"\0tensor_to_picture\0" in cubin
