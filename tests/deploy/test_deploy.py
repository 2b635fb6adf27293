import os
import shutil
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
DEPLOY = REPOSITORY / "deploy"


def set_up(tmp_path, release, *options):
    if release:
        (tmp_path / "release").write_text(f"# {release}, GCID: 29818004, BOARD: t210ref\n")
    env = {**os.environ, "EDGESR_RELEASE_FILE": str(tmp_path / "release")}
    command = ["sh", DEPLOY / "setup.sh", "--dry-run", *options]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("release", "options", "jetpack", "pycuda"),
    [
        ("R32 (release), REVISION: 7.6", [], 4, "2020.1"),
        ("R35 (release), REVISION: 4.1", [], 5, "2022.2.2"),
        ("R36 (release), REVISION: 4.4", [], 6, "2024.1.2"),
        ("R38 (release), REVISION: 2.0", [], 7, "2026.1"),
        ("R39 (release), REVISION: 2.1", [], 7, "2026.1"),
        (None, ["--jetpack", "6"], 6, "2024.1.2"),
    ],
)
def test_set_up_follows_the_board_s_jetpack(tmp_path, release, options, jetpack, pycuda):
    plan = set_up(tmp_path, release, *options).stdout
    assert plan.index(str(DEPLOY / f"jetpack{jetpack}.txt")) < plan.index(f"pycuda=={pycuda}")


@pytest.mark.parametrize(
    ("release", "options", "message"),
    [
        ("R32 (release), REVISION: 6.1", [], "JetPack 4.6.1"),
        ("R40 (release), REVISION: 1.0", [], "no pinned versions"),
        (None, [], "no Jetson"),
        (None, ["--jetpack"], "4, 5, 6 or 7"),
    ],
)
def test_set_up_refuses_what_it_does_not_know(tmp_path, release, options, message):
    done = set_up(tmp_path, release, *options)
    assert (done.returncode, done.stdout) == (1, "") and message in done.stderr


@pytest.mark.parametrize("jetpack", [4, 5, 6, 7])
def test_requirements_are_pinned_and_leave_jetpack_s_packages_alone(jetpack):
    lines = (DEPLOY / f"jetpack{jetpack}.txt").read_text().splitlines()
    pins = dict(line.split()[0].split("==") for line in lines if not line.startswith("#"))
    assert not [name for name in pins if name.startswith(("opencv", "tensorrt", "torch"))]
    assert pins["numpy"].startswith("1.") and pins["numpy"] != "1.19.5"


@pytest.mark.parametrize("groups", ["video", "video,render"])
def test_the_service_s_user_joins_render_only_where_it_exists(groups):
    unit = (DEPLOY / "edgesr.service").read_text()
    steps = [line[1:] for line in unit.splitlines() if line.startswith("#   ")][:2]
    entries = "".join(f"{group}:x:44:\n" for group in groups.split(","))
    script = [f"getent() {{ printf '{entries}'; }}", 'sudo() { echo "$@"; }', *steps]
    assert f"--groups {groups} " in subprocess.check_output(
        ["sh", "-c", "\n".join(script)], text=True
    )
    assert "SupplementaryGroups=video\n" in unit


@pytest.mark.parametrize(
    "command",
    [
        "systemd-analyze verify deploy/edgesr.service",
        "shellcheck deploy/setup.sh deploy/find-python.sh benchmarks/gpu.sh",
        *(f"hadolint docker/Dockerfile.{name}" for name in ("nano", "orin", "jetpack7", "train")),
    ],
)
def test_linters_have_nothing_to_say(command):
    words = command.split()
    if not shutil.which(words[0]):
        pytest.skip(f"{words[0]} is not installed")
    done = subprocess.run(words, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "edgesr.service" not in done.stderr  # systemd only warns of unknown settings.
