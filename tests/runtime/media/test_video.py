import os

import numpy as np
import pytest

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.media.coding import CONTAINERS
from edgesr.runtime.media.frames import Frame, Source
from edgesr.runtime.media.video import read_frames
from edgesr.runtime.streaming.loop import run_loop
from tests.runtime.support import (
    Collect,
    ffmpeg,
    first_frame,
    frame_times,
    needs_ffmpeg,
    noise,
    open_sink,
    open_source,
    read_video,
    write_video,
)

PATTERN = ("-f", "lavfi", "-i", "testsrc=size=64x36:rate=10:duration=3")


def play(path):
    sink = Collect()
    with open_source(str(path)) as source:
        tally = run_loop(source, lambda frame: frame, sink)
    return [frame.data for frame in sink.frames], tally


def record(path, frames, source=None, period_s=0.04, force=False):
    with open_sink(str(path), source or Source(), force) as sink:
        for number, pixels in enumerate(frames):
            sink.write(Frame(pixels, "", number * period_s))


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_every_container_keeps_frames_order_and_rate(tmp_path, suffix):
    out = tmp_path / f"видео 100%d{suffix.upper()}"
    clip = write_video(tmp_path / "in.avi", fps=29.97)
    with open_source(str(clip)) as source, open_sink(str(out), source) as sink:
        run_loop(source, lambda frame: frame, sink)
    frames, fps = read_video(out)
    assert fps == pytest.approx(29.97, abs=0.01)
    assert np.diff([frame.mean() for frame in frames]) == pytest.approx([10] * 11, abs=4)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_name_that_is_not_utf_8_is_refused(tmp_path):
    path = write_video(tmp_path / "a.mp4").rename(tmp_path / os.fsdecode(b"caf\xe9.mp4"))
    for attempt in (lambda: play(path), lambda: record(path, [noise(16, 16)])):
        with pytest.raises(EdgesrError, match="Rename"):
            attempt()


def test_odd_and_changing_sizes_lose_no_frame_and_no_edge(tmp_path):
    white = [np.full((h, w, 3), 250, np.uint8) for w, h in [(33, 47), (33, 47), (200, 50), (8, 8)]]
    record(tmp_path / "a.mp4", white)
    frames, _ = read_video(tmp_path / "a.mp4")
    assert [frame.shape for frame in frames] == [(48, 34, 3)] * 4
    assert frames[0].min() > 230 and frames[2][24].min() > 200 and frames[2][0].max() < 30


@needs_ffmpeg
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_live_recording_keeps_real_time(tmp_path, suffix):
    camera, times = Source(), [0, 0.04, 0.08, 0.2, 0.24, 3, 3.04]
    camera.live, camera.fps = True, 25
    with open_sink(str(tmp_path / f"a{suffix}"), camera) as sink:
        for time in times:
            sink.write(Frame(noise(16, 16), "", 1000 + time))
    assert frame_times(tmp_path / f"a{suffix}") == pytest.approx(times, abs=0.002)


@pytest.mark.parametrize("suffix", CONTAINERS)
@pytest.mark.parametrize("fps", [0.1, 29.8712, 119.8732, 1000])
def test_one_frame_at_any_rate_is_a_video(tmp_path, suffix, fps):
    source = Source()
    source.fps = fps
    record(tmp_path / f"a{suffix}", [noise(160, 120)], source)
    assert len(read_video(tmp_path / f"a{suffix}")[0]) == 1


def test_frames_too_large_for_the_encoder_leave_the_old_file(tmp_path):
    (tmp_path / "a.mp4").write_text("old")
    with pytest.raises(EdgesrError, match="--size"):
        record(tmp_path / "a.mp4", [noise(8200, 2)], force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@needs_ffmpeg
def test_odd_portrait_and_rotated_videos_come_upright(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc=33x47:d=0.2", "-c:v", "ffv1", tmp_path / "odd.mkv")
    assert [frame.shape for frame in play(tmp_path / "odd.mkv")[0]] == [(47, 33, 3)] * 5
    plain, turned = write_video(tmp_path / "plain.mp4"), tmp_path / "turned.mp4"
    # The track header's matrix, set to a quarter turn as phones do.
    identity, quarter = ([1, 0, 0, 0, 1], [0, 1, 0, -1, 0])
    before, after = ((np.array(m) << 16).astype(">i4").tobytes() for m in (identity, quarter))
    head, mark, tail = plain.read_bytes().partition(b"tkhd")
    turned.write_bytes(head + mark + tail.replace(before, after, 1))
    assert play(turned)[0][0].shape == (48, 32, 3)


@needs_ffmpeg
@pytest.mark.parametrize("name", ["a.mp4", "fast.mp4", "a.avi", "a.mkv"])
def test_truncated_videos_are_refused(tmp_path, name):
    path = tmp_path / name
    ffmpeg(*PATTERN, "-c:v", "mpeg4", *["-movflags", "faststart"] * (name == "fast.mp4"), path)
    assert len(play(path)[0]) == 30
    for size in (path.stat().st_size * 3 // 4, 30, 0):
        os.truncate(path, size)
        with pytest.raises(EdgesrError, match=f"{name} is cut short"):
            play(path)


@needs_ffmpeg
def test_whole_videos_with_misleading_frame_counts_pass(tmp_path):
    ffmpeg(*PATTERN, "-f", "lavfi", "-i", "sine=d=6", "-c:v", "mpeg4", tmp_path / "audio.mkv")
    ffmpeg(*PATTERN, "-c:v", "mpeg4", "-g", "30", tmp_path / "long.mp4")
    ffmpeg("-ss", "2", "-i", tmp_path / "long.mp4", "-c", "copy", tmp_path / "trimmed.mp4")
    for name, count in (("audio.mkv", 30), ("trimmed.mp4", 10)):
        frames, tally = play(tmp_path / name)
        assert (len(frames), tally.failed) == (count, 0) and tally.source.count > count


def test_damage_in_the_middle_is_reported_and_passed(tmp_path, caplog):
    path = write_video(tmp_path / "a.avi")
    content = bytearray(path.read_bytes())
    start = [n for n in range(len(content)) if content[n : n + 3] == b"\xff\xd8\xff"][5]
    length = int.from_bytes(content[start - 4 : start], "little")
    content[start : start + length] = bytes(length)
    path.write_bytes(content)
    frames, tally = play(path)
    assert (len(frames), tally.failed) == (11, 1)
    assert "damaged after frame 5" in caplog.text


@needs_ffmpeg
@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_frames_are_turned_as_ffmpeg_turns_them(tmp_path, turn):
    ffmpeg(*PATTERN, "-frames:v", 1, tmp_path / "a.mp4")
    tag = ("-metadata:s:v", f"rotate={turn}")
    ffmpeg("-i", tmp_path / "a.mp4", "-c", "copy", *tag, tmp_path / "b.mp4")
    (frame,) = read_frames(tmp_path / "b.mp4")
    assert np.abs(frame - first_frame(tmp_path / "b.mp4").astype(int)).max() <= 2


@needs_ffmpeg
@pytest.mark.parametrize(
    "size, matrix, scale, layout, tagged",
    [
        ("64x36", "bt709", "tv", "yuv420p", True),
        ("64x36", "smpte170m", "pc", "yuv420p", True),
        ("64x36", "bt2020nc", "tv", "yuv420p10le", True),
        ("64x36", "bt709", "pc", "yuv422p10le", True),
        ("64x36", "smpte170m", "tv", "yuv444p", False),
        ("1280x16", "bt709", "tv", "yuv420p", False),
    ],
)
def test_colours_are_read_by_their_tags_or_else_by_size(
    tmp_path, size, matrix, scale, layout, tagged
):
    green = f"color=0x28B43C:s={size}:d=0.04,format=rgb24,scale=flags=accurate_rnd:"
    green += f"out_color_matrix={matrix}:out_range={scale},format={layout}"
    tags = ["-colorspace", matrix, "-color_range", scale] * tagged
    ffmpeg("-f", "lavfi", "-i", green, "-qp", 0, *tags, tmp_path / "a.mp4")
    (frame,) = read_frames(tmp_path / "a.mp4")
    assert frame[8, 8].tolist() == pytest.approx([0x3C, 0xB4, 0x28], abs=2)


@needs_ffmpeg
def test_joined_recordings_play_one_after_the_other(tmp_path):
    ffmpeg(*PATTERN, "-c:v", "libx264", tmp_path / "a.ts")
    (tmp_path / "both.ts").write_bytes(2 * (tmp_path / "a.ts").read_bytes())
    with open_source(str(tmp_path / "both.ts")) as source:
        times = [frame.time for frame in iter(source.read, None)]
    assert times == pytest.approx(np.arange(60) / 10, abs=0.001)
