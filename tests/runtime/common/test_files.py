import errno
import os
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import Output, Recording, Result
from edgesr.runtime.common.folders import FrameFolder, claim_results


def png(value):
    return cv2.imencode(".png", np.full((4, 4), value, np.uint8))[1].tobytes()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def values(folder):
    return [int(cv2.imread(str(folder / name))[0, 0, 0]) for name in names(folder)]


@pytest.mark.parametrize("kind", [Output, Result, Recording])
@pytest.mark.parametrize("name", ["a.png", "a.mp4", "a.cf32"])
def test_a_users_file_needs_force(tmp_path, kind, name):
    path = tmp_path / name
    path.write_bytes(png(1))
    with pytest.raises(EdgesrError, match=f"{name} already exists.*--force"):
        kind(path).write(png(2))
    assert path.read_bytes() == png(1)
    kind(path, force=True).write(b"new")
    assert path.read_bytes().startswith(b"new") and names(tmp_path) == [name]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.mkv", "a.ts", "a.cf32", "x" * 251 + ".png"])
def test_a_result_is_replaced_until_it_is_edited(tmp_path, name):
    path = tmp_path / name
    Result(path).write(png(1))
    Result(path).write(png(2))
    with pytest.raises(EdgesrError, match="already exists"):
        Output(path)
    with path.open("r+b") as stream:
        stream.write(b"X")
    with pytest.raises(EdgesrError, match="not an unchanged result"):
        Result(path).write(png(3))
    assert path.read_bytes()[1:50] == png(2)[1:50]


@pytest.mark.parametrize("name", ["a.png", "a.cf32"])
def test_a_rerun_works_where_times_are_coarse_as_on_fat(tmp_path, name):
    path = tmp_path / name
    Result(path).write(png(1))
    os.utime(path, (1e9, 1e9))
    Result(path).write(png(1))
    path.write_bytes(b"mine")
    os.utime(path, (1e9, 1e9))
    with pytest.raises(EdgesrError, match="already exists"):
        Result(path).write(png(1))
    assert path.read_bytes() == b"mine"


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("kind", [Output, Result, Recording])
def test_a_name_taken_meanwhile_is_kept(tmp_path, kind, force):
    path = tmp_path / "a.mkv"
    with pytest.raises(EdgesrError, match="meanwhile"), kind(path, force).open() as scratch:
        scratch.write_bytes(b"ours")
        path.write_bytes(b"mine")
    kept = {each.name: each.read_bytes() for each in tmp_path.iterdir()}
    assert kept == {"a.mkv": b"mine", **({} if kind is Result else {"a.2.mkv": b"ours"})}


def test_of_two_writers_one_fails(tmp_path):
    first, second = Result(tmp_path / "a.png", True), Result(tmp_path / "a.png", True)
    with first.open() as scratch:
        scratch.write_bytes(png(1))
        with pytest.raises(EdgesrError, match="Another edgesr process"):
            second.write(png(2))
    with pytest.raises(EdgesrError, match="meanwhile"):
        second.write(png(2))
    assert values(tmp_path) == [1]


def test_a_part_replaces_nothing(tmp_path):
    for value, whole, expected in [(1, False, 1), (2, True, 2), (3, False, 2)]:
        result = Result(tmp_path / "a.png")
        result.whole = whole
        result.write(png(value))
        assert values(tmp_path) == [expected]


@pytest.mark.parametrize("kind", [Result, Recording])
def test_a_full_disk_is_named_and_keeps_a_recording(tmp_path, kind):
    path = tmp_path / "a.mkv"
    with pytest.raises(EdgesrError, match=r"a\.mkv: No space"), kind(path).open() as scratch:
        scratch.write_bytes(b"so far")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"so far"] * (kind is Recording)
    assert path.exists() == (kind is Recording)


def test_a_killed_recording_outlives_the_next_one(tmp_path):
    code = (
        "import os, pathlib, sys; from edgesr.runtime.common.files import Recording\n"
        "with Recording(pathlib.Path(sys.argv[1])).open() as scratch:\n"
        "    scratch.write_bytes(b'first'); os.kill(os.getpid(), 9)"
    )
    done = subprocess.run([sys.executable, "-c", code, str(tmp_path / "a.mkv")])
    assert done.returncode == -signal.SIGKILL
    Recording(tmp_path / "a.mkv").write(b"second")
    kept = {each.name: each.read_bytes() for each in tmp_path.iterdir()}
    assert kept == {"a.partial.mkv": b"first", "a.mkv": b"second"}


def write_frames(folder, value, count, job, force=False, whole=True, live=False):
    with FrameFolder(folder, force, job, live) as frames:
        for number in range(count):
            frames.write(f"{number + 1:06}.png", png(value))
        frames.whole = whole


def test_frames_of_two_runs_never_mix(tmp_path):
    write_frames(tmp_path, 1, 4, "red")
    with pytest.raises(EdgesrError, match=r"000001\.png already exists"):
        write_frames(tmp_path, 2, 2, "blue")
    write_frames(tmp_path, 3, 2, "red", whole=False)
    assert values(tmp_path) == [1] * 4
    write_frames(tmp_path, 3, 3, "red")
    assert values(tmp_path) == [3] * 3
    write_frames(tmp_path, 2, 2, "blue", force=True)
    assert values(tmp_path) == [2] * 2


def test_live_frames_need_force_both_ways(tmp_path):
    write_frames(tmp_path, 1, 3, "camera", live=True)
    for live in (False, True):
        with pytest.raises(EdgesrError, match="already exists"):
            write_frames(tmp_path, 2, 2, "camera", live=live)
    write_frames(tmp_path, 2, 2, "camera", force=True, whole=False, live=True)
    assert values(tmp_path) == [2] * 2


def test_two_jobs_share_a_folder_but_not_their_files(tmp_path):
    with claim_results([tmp_path / "a.png"]), claim_results([tmp_path / "b.png"]):  # noqa: SIM117
        with pytest.raises(EdgesrError, match="Another"), claim_results([tmp_path / "a.png"]):
            pass
    assert names(tmp_path) == []
