import base64
import http.client
import io
import json
import os
import select
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.limits import MAX_UPLOAD_BYTES
from edgesr.runtime.inference.restorer import Restorer
from edgesr.runtime.media.frames import Frame, Source
from edgesr.runtime.media.locations import parse_source
from edgesr.runtime.media.pictures import encode_picture
from edgesr.runtime.server import app, connections, listener, replay, view
from edgesr.runtime.server.access import check_exposure
from edgesr.runtime.server.app import Service
from edgesr.runtime.server.listener import listen
from edgesr.runtime.server.replay import open_as_live
from edgesr.runtime.streaming.loop import Tally
from tests.runtime.bundles import tiny_casr
from tests.runtime.support import (
    DEADLINE_S,
    decoded,
    enlarged,
    noise,
    png_claiming,
    wait_until,
    write_video,
)

PIXELS = noise(70, 41)
PNG = encode_picture(PIXELS, "a.png")
TOKEN = "correct-horse"


class Server:
    def __init__(self, stack, folder, gain=1.0, tally=None, token=None, queue=4, lost=None):
        self.restorer = stack.enter_context(
            Restorer(tiny_casr(folder, (64, 36), 2, gain), "cpu", 1)
        )
        self.service = Service(self.restorer, tally, token, queue, lost)
        address = stack.enter_context(listen(self.service, "127.0.0.1", 0))
        self.port = int(address.rpartition(":")[2])

    def ask(self, path, body=None, **headers):
        """The response, with its body as `content`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE_S)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        response.content = response.read()
        connection.close()
        return response

    def show(self, pixels):
        self.service.view.write(self.service.restore_frame(Frame(pixels, "", 0)))


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        yield lambda **options: Server(stack, tmp_path, **options)


def test_a_posted_picture_comes_back_restored(start):
    server = start()
    head = b'--x\r\nContent-Disposition: form-data; name="picture"; filename="a.png"\r\n\r\n'
    for body, kind in [
        (PNG, "image/png"),
        (PNG, "application/x-www-form-urlencoded"),  # curl --data-binary
        (iter([PNG[:99], PNG[99:]]), "image/png"),  # chunked
        (head + PNG + b"\r\n--x--\r\n", "multipart/form-data; boundary=x"),
    ]:
        response = server.ask("/restore", body, Content_Type=kind)
        assert response.getheader("Content-Type") == "image/png"
        assert np.array_equal(decoded(response.content), enlarged(PIXELS))
    assert Image.open(io.BytesIO(server.ask("/restore?format=jpg", PNG).content)).format == "JPEG"


def test_a_large_deep_upload_with_alpha_keeps_both(start):
    pixels = noise(320, 240, channels=4, dtype=np.uint16)  # past what waitress holds in memory
    result = decoded(start().ask("/restore", encode_picture(pixels, "a.png")).content)
    assert result.shape == (480, 640, 4)
    assert np.array_equal(result[..., :3], enlarged(pixels)[..., :3])


def test_the_servers_lost_option_is_the_default_for_uploads(start, monkeypatch):
    pixels, masks = PIXELS.copy(), []
    pixels[8:16, 8:16] = 0
    for lost, query in [(None, ""), (None, "?lost=black"), ("black", ""), ("black", "?lost=none")]:
        server = start(lost=lost)
        monkeypatch.setattr(
            server.restorer, "restore_with_alpha", lambda bgr, _, lost: masks.append(lost) or bgr
        )
        assert server.ask(f"/restore{query}", encode_picture(pixels, "a.png")).status == 200
    assert [mask is not None and mask.sum() for mask in masks] == [0, 64, 64, 0]


def test_slow_clients_keep_nobody_out(start, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 120)
    server, head = start(), b"POST /restore HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n"
    with ExitStack() as stack:
        slow = []
        for index in range(150):
            slow.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port))))
            slow[-1].sendall(head + b"\r\nx" * (index % 2))
        assert server.ask("/restore", PNG).status == 200
        assert select.select([slow[0], slow[-1]], [], [], 0)[0] == [slow[0]]  # which was closed


def test_ffmpeg_plays_the_stream_with_the_token(start):
    server = start(tally=Tally(Source()), token=TOKEN)
    assert server.ask("/live.mjpg").status == 401
    server.show(np.full((20, 30, 3), 100, np.uint8))
    address = f"http://me:{TOKEN}@127.0.0.1:{server.port}/live.mjpg"
    options = ["-frames:v", "3", "-f", "rawvideo", "-pix_fmt", "bgr24", "-"]
    command = ["ffmpeg", "-v", "error", "-i", address, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={"PATH": os.defpath}) as player:
        wait_until(
            lambda: server.show(np.full((20, 30, 3), 100, np.uint8)) or player.poll() is not None,
            "the player",
        )
        frames = np.frombuffer(player.stdout.read(), np.uint8).reshape(3, 40, 60, 3)
    assert frames.mean() == pytest.approx(100, abs=2)


def test_players_that_stop_reading_lose_their_places(start, monkeypatch):
    monkeypatch.setattr(app, "PLAYERS", 1)
    server, pixels = start(tally=Tally(Source())), noise(320, 180)
    server.show(pixels)

    def status():
        server.show(pixels)
        with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request("GET", "/live.mjpg")
            return connection.getresponse().status

    with socket.create_connection(("127.0.0.1", server.port)) as stuck:
        stuck.sendall(b"GET /live.mjpg HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stuck.recv(12) == b"HTTP/1.1 200"
        assert status() == 503 and server.ask("/restore", PNG).status == 200
        monkeypatch.setattr(listener, "STALLED_S", 0.1)
        wait_until(lambda: status() == 200, "the place")


def test_bad_uploads_get_a_reason_and_are_counted(start):
    server = start(queue=1)
    for path, body, reason in [
        ("/restore", b"", "not a picture"),
        ("/restore", PNG[:500], "cut short"),
        ("/restore", png_claiming(5000, 5000), "limit"),
        ("/restore?format=<b>", PNG, "format must be"),
    ]:
        response = server.ask(path, body)
        assert response.status == 400 and reason in json.loads(response.content)["error"]
    assert server.ask("/restore", b"", Content_Length=str(MAX_UPLOAD_BYTES + 1)).status == 413
    assert server.ask("/static/app.py").status == server.ask("/live.jpg").status == 404
    assert server.ask("/restore", PNG).status == server.ask("/healthz").status == 200
    families = text_string_to_metric_families(server.ask("/metrics").content.decode())
    samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert samples["edgesr_uploads_total", "400"] == 4
    assert samples["edgesr_uploads_total", "200"] == samples["edgesr_upload_seconds_count",] == 1


def test_nan_is_a_server_error_and_not_a_black_picture(start):
    response = start(gain=np.nan).ask("/restore", PNG)
    assert response.status == 500 and b"NaN" in response.content


def test_a_full_queue_refuses_at_once_and_health_still_answers(start, monkeypatch):
    server, release, inside = start(queue=2), threading.Event(), []

    def held(bgr, *_, **__):
        inside.append(1)
        release.wait(DEADLINE_S)
        return bgr

    monkeypatch.setattr(server.restorer, "restore_with_alpha", held)
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(server.ask, "/restore", PNG) for _ in range(2)]
        wait_until(lambda: len(inside) == 2, "the queue to fill")
        refused, health = server.ask("/restore", PNG), server.ask("/healthz")
        release.set()
    assert (refused.status, refused.getheader("Retry-After"), health.status) == (503, "1", 200)
    assert [future.result().status for future in waiting] == [200, 200]


def test_a_token_guards_all_but_health(start):
    server = start(token=TOKEN)
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    for path in ("/", "/status", "/live", "/metrics", "/static/page.js", "/restore"):
        body = PNG if path == "/restore" else None
        for wrong in ("", "Bearer wrong", "Bearer \xe9", "Basic !!"):
            assert server.ask(path, body, Authorization=wrong).status == 401
        for right in (f"Bearer {TOKEN}", f"Basic {basic}"):
            assert server.ask(path, body, Authorization=right, Host="jetson").status == 200
    assert server.ask("/live.jpg").status == 401 and server.ask("/healthz").status == 200


def test_only_loopback_may_go_without_a_token():
    for host in ("127.0.0.1", "localhost", "::1"):
        check_exposure(host, None)
    for host, token in [("0.0.0.0", None), ("", None), ("::", None), ("jetson", None), ("::", "")]:
        with pytest.raises(EdgesrError, match="EDGESR_TOKEN"):
            check_exposure(host, token)


def test_other_sites_cannot_use_a_loopback_server(start):
    server = start()
    assert server.ask("/status", Host="rebound.example").status == 403
    assert server.ask("/restore", PNG, Origin="http://other.example").status == 403
    assert server.ask("/restore", PNG, Origin=f"http://127.0.0.1:{server.port}").status == 200


def test_a_busy_port_is_named(start):
    server = start()
    with (
        pytest.raises(EdgesrError, match="--port"),
        listen(server.service, "127.0.0.1", server.port),
    ):
        pass


def test_health_follows_the_source(start, monkeypatch):
    server = start(tally=Tally(Source()))
    assert server.ask("/healthz").status == 503
    server.show(PIXELS)
    monkeypatch.setattr(view, "STALE_S", DEADLINE_S)
    assert server.ask("/healthz").status == 200
    monkeypatch.setattr(view, "STALE_S", 0)
    assert server.ask("/healthz").status == 503


def test_a_stuck_viewer_holds_no_frame_up_and_others_get_the_newest(start, monkeypatch):
    server, release, encoded = start(tally=Tally(Source())), threading.Event(), []
    jpeg = view._jpeg

    def slow_jpeg(pixels):
        encoded.append(1)
        release.wait(DEADLINE_S)
        return jpeg(pixels)

    monkeypatch.setattr(view, "_jpeg", slow_jpeg)
    server.show(PIXELS)
    with socket.create_connection(("127.0.0.1", server.port)) as never_reads:
        never_reads.sendall(b"GET /live HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_until(lambda: encoded, "the viewer")
        for level in range(100, 120):
            server.show(np.full((8, 8, 3), level, np.uint8))
        assert len(encoded) == 1
        release.set()
        frames = [json.loads(server.ask("/live?seen=1").content)["frame"] for _ in range(3)]
    assert frames[0] == frames[2] and frames[0]["number"] == 21 and len(encoded) == 4
    assert decoded(base64.b64decode(frames[0]["output"])).mean() == pytest.approx(119, abs=1)


def test_a_file_plays_round_and_round(tmp_path):
    clip = write_video(tmp_path / "a.avi", frames=3, fps=100)
    with open_as_live(parse_source(str(clip)), None, (24, 24)) as source:
        wait_until(lambda: int(source.read().name[:6]) > 7, "a third round")
        assert source.read().data.shape == (16, 24, 3) and source.reconnects == 0
    (tmp_path / "bad.png").touch()
    source = open_as_live(parse_source(str(tmp_path / "bad.png")), None, None)
    with source, pytest.raises(EdgesrError, match="no readable frame"):
        source.read()


@pytest.mark.parametrize("name", ["a.avi", "a.png", "folder"])
def test_a_source_that_is_moved_away_is_waited_for(tmp_path, monkeypatch, caplog, name):
    monkeypatch.setattr(replay, "SLIDESHOW_FPS", 100)
    write_video(tmp_path / "a.avi", frames=3, fps=100)
    (tmp_path / "folder").mkdir()
    for path in (tmp_path / "a.png", tmp_path / "folder/a.png"):
        path.write_bytes(PNG)
    frames = []
    with open_as_live(parse_source(str(tmp_path / name)), None, None) as source:
        reader = threading.Thread(target=lambda: frames.extend(iter(source.read, None)))
        reader.start()
        try:
            wait_until(lambda: frames, "a frame")
            (tmp_path / name).rename(tmp_path / "away")
            wait_until(lambda: name in caplog.text, "the notice")
            frames.clear()
            (tmp_path / "away").rename(tmp_path / name)
            wait_until(lambda: len(frames) > 3, "frames again")
        finally:
            source.stop()
            reader.join()


def test_a_folders_portrait_picture_stays_whole_with_its_mask(tmp_path):
    pixels = noise(40, 72)
    pixels[8:16, 8:16] = 0
    (tmp_path / "a.png").write_bytes(encode_picture(pixels, "a.png"))
    with open_as_live(parse_source(str(tmp_path)), (64, 36), None, "black") as source:
        frame = source.read()
    assert np.array_equal(frame.data, pixels) and np.array_equal(frame.lost, pixels[..., 0] == 0)


def test_a_links_counters_reach_the_metrics(start):
    source = Source()
    source.counters = lambda: {"packets_lost": 3, "bitrate": 300_000}
    text = start(tally=Tally(source)).ask("/metrics").content.decode()
    found = {f.name: (f.type, f.samples[:1]) for f in text_string_to_metric_families(text)}
    for name, kind, value in [("packets_lost", "counter", 3), ("bits_per_second", "gauge", 3e5)]:
        assert found[f"edgesr_source_{name}"][0] == kind
        assert found[f"edgesr_source_{name}"][1][0].value == value
