import re
import signal
import time

import pytest

from edgesr.runtime.backends.tensorrt import progress
from edgesr.runtime.backends.tensorrt.engines import build_engines
from tests.runtime.bundles import tiny_casr


@pytest.mark.parametrize(
    ("version", "line"),
    [("8.2.1.8", r"after \d+ s\."), ("10.3.0", r"after \d+ s; Timing tactics, 2 of 5\.")],
)
def test_a_long_build_says_how_far_it_is(gpu, tmp_path, monkeypatch, caplog, version, line):
    def wait_for_the_line():
        deadline = time.monotonic() + 30
        while not re.search(line, caplog.text) and time.monotonic() < deadline:
            time.sleep(0.01)

    monkeypatch.setattr(progress, "REPORT_SECONDS", 0.01)
    gpu(version).during_build = wait_for_the_line
    with caplog.at_level("INFO"):
        build_engines(tiny_casr(tmp_path, (8, 6)))
    assert re.search(line, caplog.text)


def test_ctrl_c_stops_a_monitored_build(gpu, tmp_path):
    gpu("10.3.0").during_build = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        build_engines(tiny_casr(tmp_path, (8, 6)))
    assert not list(tmp_path.glob("*.engine"))
