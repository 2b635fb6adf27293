"""Graphs with several inputs and with state, on every backend."""

import numpy as np
import pytest

from edgesr.runtime.backends import NonFiniteOutput, open_backend
from edgesr.runtime.bundle import read_manifest
from edgesr.runtime.inference.restorer import History, Restorer
from tests.runtime.bundles import flat, running_sum

SHAPE = (1, 3, 32, 48)


@pytest.fixture(params=["cpu", "8.2.1.8", "10.3.0"])
def opened(request, gpu, tmp_path):
    """The bundle, and the backend to ask for."""
    bundle = running_sum(tmp_path)
    assert read_manifest(tmp_path) == bundle
    if request.param != "cpu":
        gpu(request.param)
    return bundle, "cpu" if request.param == "cpu" else "tensorrt"


def test_each_stream_has_its_own_state(opened):
    first, second = {}, {}
    with open_backend(opened[0], "model", opened[1]) as backend:
        turns = [(first, 10), (second, 1), (first, 20), (None, 5), (second, 2), (first, 30)]
        shown = [backend.infer(flat(level), state=state)[0, 0, 0] for state, level in turns]
        assert shown == [10, 1, 30, 5, 3, 60]
        backend.reset(first)
        assert (backend.infer(flat(7), state=first) == 7).all()


def test_a_second_input_is_zero_unless_given_and_a_nan_is_forgotten(opened):
    state = {}
    with open_backend(opened[0], "model", opened[1]) as backend:
        outputs = backend.run({"frame": flat(10), "offset": np.full(SHAPE, 0.2)}, state)
        assert list(outputs) == ["shown"] and (outputs["shown"] == 61).all()
        assert (backend.infer(flat(10), state=state) == 20).all()
        with pytest.raises(NonFiniteOutput):
            backend.infer(np.full(SHAPE, np.nan), state=state, raw=True)
        assert (backend.infer(flat(10), state=state) == 10).all()


def test_each_tile_has_its_own_state_until_the_size_changes(opened):
    frame, history = np.random.default_rng(0).integers(0, 99, (70, 90, 3), np.uint8), History()
    with Restorer(*opened) as restorer:
        restorer.restore(frame, history=history)
        assert np.array_equal(restorer.restore(frame, history=history), 2 * frame)
        assert np.array_equal(restorer.restore(frame[:20], history=history), frame[:20])
