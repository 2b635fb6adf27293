import json
import re
import shutil
import urllib.request
from contextlib import contextmanager

import numpy as np
import pytest

from edgesr.runtime.media.pictures import read_bgr, write_picture
from tests.runtime import support
from tests.runtime.bundles import tiny_casr
from tests.runtime.support import background, command_line, edgesr, noise, wait_until

TOKEN = "correct-horse"
QUIET_BROWSER = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@contextmanager
def serving(folder, *arguments, **options):
    """Yields the address. The server must then end cleanly on SIGTERM."""
    model, log = tiny_casr(folder / "model", (64, 36)).folder, folder / "log"
    with background(
        command_line("serve", model, *arguments, "--port", 0), log, **options
    ) as server:
        yield wait_until(lambda: re.search(r" at (\S+)\n", log.read_text()), "the server").group(1)
        server.terminate()
        assert server.wait(support.DEADLINE_S) == 0
    assert "Traceback" not in log.read_text()


def fetch(address, body=None):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(address, body, support.DEADLINE_S) as response:
        return response.read()


def test_it_listens_on_loopback_without_a_source(tmp_path):
    with serving(tmp_path) as address:
        assert address.startswith("http://127.0.0.1:")
        assert json.loads(fetch(f"{address}/status"))["live"] is None


def test_another_address_is_refused_without_a_token(tmp_path):
    result = edgesr("serve", tmp_path, "--host", "0.0.0.0")  # no model either: it cannot start
    assert result.returncode == 1 and "needs a token" in result.stderr


def test_a_camera_password_reaches_no_page_and_no_log(tmp_path):
    with (
        support.rtsp_camera(tmp_path, support.free_port()) as camera,
        serving(tmp_path, camera) as address,
    ):
        wait_until(lambda: json.loads(fetch(f"{address}/live"))["frame"], "a frame")
        pages = b"".join(fetch(address + path) for path in ("/", "/live", "/status", "/metrics"))
        assert support.decoded(fetch(f"{address}/live.jpg")).shape == (72, 128, 3)
    assert b"rtsp://127.0.0.1" in pages and re.search(rb"edgesr_frames_total [1-9]", pages)
    assert support.PASSWORD not in pages.decode() + (tmp_path / "log").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    clip = support.write_video(tmp_path / "<img src=x>.avi", size=(128, 72))
    pixels, errors = noise(30, 20), []
    write_picture(tmp_path / "small.png", pixels)
    (tmp_path / "bad.png").write_text("not a picture")

    def expect(selector, text):
        api.expect(page.locator(selector)).to_contain_text(text, timeout=1000 * support.DEADLINE_S)

    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET_BROWSER
        )
        page = browser.new_page(http_credentials={"username": "me", "password": TOKEN})
        page.set_default_timeout(1000 * support.DEADLINE_S)
        page.on("pageerror", lambda error: errors.append(error))
        with serving(tmp_path, clip, env={**support.ENVIRONMENT, "EDGESR_TOKEN": TOKEN}) as address:
            page.goto(address)
            expect("#live-input + figcaption", re.compile("64.36"))
            expect("#live-output + figcaption", re.compile("128.72"))
            expect("#fps", re.compile("[1-9]"))
            expect("#p95", " ms")
            expect("#source", "<img src=x>.avi")
            left, right = (page.locator(f"#live-{x}").bounding_box() for x in ("input", "output"))
            assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
            first = page.get_attribute("#live-output", "src")
            wait_until(lambda: page.get_attribute("#live-output", "src") != first, "another frame")

            page.set_input_files("#file", tmp_path / "bad.png")
            expect("#outcome", "not a picture")
            page.set_input_files("#file", tmp_path / "small.png")
            with page.expect_download() as download:
                page.click("#save")
            assert download.value.suggested_filename == "small-restored.png"
            assert np.array_equal(read_bgr(download.value.path()), support.enlarged(pixels))
        expect("#state", "does not answer")
        browser.close()
    assert errors == []
