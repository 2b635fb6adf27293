import json
import re
import shutil
import signal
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
def serving(folder, *arguments, port=0, **options):
    """Yields the address. The server must then end cleanly on SIGTERM."""
    model, log = tiny_casr(folder / "model", (64, 36)).folder, folder / "log"
    with background(
        command_line("serve", model, *arguments, "--port", port), log, **options
    ) as server:
        serving.process = server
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
    write_picture(tmp_path / "tall.tif", noise(400, 900))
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
        port, options = support.free_port(), ["--size", "64x36", "--token"]
        with serving(tmp_path, clip, *options, TOKEN, port=port) as address:
            page.goto(address)
            expect("figure:has(#live-input)", re.compile("64.36"))
            expect("figure:has(#live-output)", re.compile("128.72"))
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

            page.set_input_files("#file", tmp_path / "tall.tif")
            expect("figure:has(#file-input)", re.compile("400.900"))
            expect("#outcome", "Restored tall.tif")
            page.check("#actual")
            boxes = [page.locator(f"#file-{x}").bounding_box() for x in ("input", "output")]
            assert [(box["width"], box["height"]) for box in boxes] == [(800, 1800)] * 2
            page.locator("#result .pane").first.evaluate("pane => pane.scrollTo(0, 300)")
            other = page.locator("#result .pane").last
            wait_until(lambda: other.evaluate("pane => pane.scrollTop") == 300, "the other pane")
            with page.expect_request("**/restore?previews&lost=none"):
                page.set_input_files("#file", tmp_path / "tall.tif")
            with page.expect_request("**/restore?previews&lost=black"):
                page.check("#lost")

            serving.process.send_signal(signal.SIGSTOP)
            expect("#connection", "Cut off")
            serving.process.send_signal(signal.SIGCONT)
            page.wait_for_selector("#connection", state="hidden")
        expect("#connection", "does not answer")
        with serving(tmp_path, *options, TOKEN, port=port):
            page.wait_for_selector("#no-source")
        with serving(
            tmp_path, port=port, env={**support.ENVIRONMENT, "EDGESR_TOKEN": "another-token"}
        ):
            expect("#connection", "no longer accepts your token")
            assert "undefined" not in page.inner_text("body")
        browser.close()
    assert errors == []
