"""Graphs with several inputs and with state, on every backend."""

import numpy as np
import onnx
import pytest
from onnx import parser

from edgesr.runtime.backends import NonFiniteOutput, open_backend
from edgesr.runtime.bundle import RESTORATION, Bundle, Graph, Port, read_manifest, write_manifest
from edgesr.runtime.common.files import sha256_of
from edgesr.runtime.inference.restorer import History, Restorer

SHAPE = (1, 3, 32, 48)
# A running sum of the frames, plus an offset that is not remembered.
SUM = """<ir_version: 7, opset_import: ["": 13]>
g (float[1,3,32,48] frame, float[1,3,32,48] offset, float[1,3,32,48] before)
    => (float[1,3,32,48] shown, float[1,3,32,48] after)
{ after = Add(frame, before) shown = Add(after, offset) }"""


@pytest.fixture(params=["cpu", "8.2.1.8", "10.3.0"])
def opened(request, gpu, tmp_path):
    """The bundle, and the backend to ask for."""
    path = tmp_path / "model.onnx"
    onnx.save(parser.parse_model(SUM), path)
    inputs = Port("frame", SHAPE, True), Port("offset", SHAPE)
    inputs += (Port("before", SHAPE, state_from="after"),)
    outputs = Port("shown", SHAPE, True), Port("after", SHAPE)
    graphs = {"model": Graph("model", {"FP32": path}, sha256_of(path), inputs, outputs)}
    bundle = Bundle(tmp_path, RESTORATION, "sum", "sum", "0", 0, (48, 32), 1, 1, graphs)
    write_manifest(bundle)
    assert read_manifest(tmp_path) == bundle
    if request.param != "cpu":
        gpu(request.param)
    return bundle, "cpu" if request.param == "cpu" else "tensorrt"


def flat(level, size=(48, 32)):
    return np.full((size[1], size[0], 3), level, np.uint8)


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
