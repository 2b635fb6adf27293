import shutil
import subprocess

import pytest

from edgesr.runtime.common.stamps import is_stamped, stamp

PICTURES = ["png", "jpg", "tif", "bmp", "gif", "webp"]


def ffmpeg(*arguments):
    done = subprocess.run(["ffmpeg", "-v", "warning", *arguments], capture_output=True, check=True)
    return done.stdout, len(done.stderr.splitlines())


@pytest.mark.parametrize("suffix", [*PICTURES, "mp4", "mov", "mkv", "webm", "avi", "ts"])
def test_a_stamp_survives_copying_and_ffmpeg_does_not_notice_it(tmp_path, suffix):
    path, frames = tmp_path / f"a.{suffix}", "1" if suffix in PICTURES else "5"
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=64x48", "-frames:v", frames, str(path))
    before = ffmpeg("-i", str(path), "-f", "framecrc", "-")
    assert not is_stamped(path)
    stamp(path)
    shutil.copyfile(path, tmp_path / f"b.{suffix}")
    assert is_stamped(tmp_path / f"b.{suffix}") and not is_stamped(path, "another job")
    assert ffmpeg("-i", str(path), "-f", "framecrc", "-") == before
