import numpy as np
import pytest

from edgesr.runtime.backends import NonFiniteOutput, open_backend
from tests.runtime.bundles import flat, noise_picture, running_sum, tiny_casr, tiny_codec

SIZE = (23, 14)


@pytest.mark.parametrize("version", ["8.2.1.8", "10.3.0"])
def test_later_frames_are_one_launch_with_their_state(gpu, tmp_path, version):
    machine, state = gpu(version), {}
    with open_backend(running_sum(tmp_path)) as backend:
        backend.infer(flat(1), state=state)
        machine.enqueues = machine.replays = machine.device_copies = 0
        shown = [backend.infer(flat(level), state=state)[0, 0, 0] for level in (2, 3, 4)]
        assert shown == [3, 6, 10] and backend.facts()["cuda_graph"]
        assert (machine.enqueues, machine.replays, machine.device_copies) == (0, 3, 3)
        assert backend.infer(flat(5), state=state, lap=lambda stage: None)[0, 0, 0] == 15
        assert backend.infer(flat(6), state=state)[0, 0, 0] == 21


@pytest.mark.parametrize(
    "fault", ["no_driver", "begin_capture", "record", "instantiate", "launch_graph"]
)
def test_frames_are_right_wherever_the_driver_refuses(gpu, tmp_path, caplog, fault):
    machine, state = gpu(), {}
    machine.faults.add(fault)
    with caplog.at_level("INFO"), open_backend(running_sum(tmp_path)) as backend:
        assert [backend.infer(flat(n), state=state)[0, 0, 0] for n in (1, 2, 3)] == [1, 3, 6]
        assert not backend.facts()["cuda_graph"]
    assert caplog.text.count("CUDA graphs do not work here") == 1


def test_tensors_and_pictures_may_take_turns(gpu, tmp_path):
    gpu()
    picture = noise_picture(SIZE)
    with open_backend(tiny_casr(tmp_path, SIZE)) as backend:
        for turned in (picture, picture[::-1], picture[:, ::-1]):
            np.testing.assert_array_equal(backend.infer(turned)[::2, ::2], turned)
            assert (backend.infer_tensor(np.full((1, 3, 14, 23), 0.25)) == 0.25).all()


def test_a_replay_reports_nan_and_then_forgets_it(gpu, tmp_path):
    machine = gpu()
    with open_backend(tiny_codec(tmp_path, SIZE), "decoder") as decoder:
        symbols = np.zeros(decoder.graph.input.shape, np.float32)
        decoder.infer(symbols)
        with pytest.raises(NonFiniteOutput):
            decoder.infer(symbols + np.nan)
        assert (decoder.infer(symbols) == 128).all() and machine.replays == 2
