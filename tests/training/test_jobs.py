import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import edgesr
from edgesr import EdgesrError, Run
from edgesr.networks.model_file import load_model, read_tensors, save_model
from edgesr.tasks.objective import Objective
from edgesr.training.checkpoint import Checkpoint
from edgesr.training.loop import Trainer
from tests.workstation import COMMAND

DATA = Path(__file__).parents[1] / "data"


def stop_at(monkeypatch, step):
    original = Trainer._step

    def interrupted(self, done):
        if self.progress.step == step:
            raise KeyboardInterrupt
        return original(self, done)

    monkeypatch.setattr(Trainer, "_step", interrupted)


@pytest.mark.parametrize("file", ["casr_file", "codec_file"])
def test_training_improves_validation_and_logs_for_tensorboard(file, request):
    path = request.getfixturevalue(file)
    curve = load_model(path).lineage[0]["curve"]
    condition = "mild" if file == "casr_file" else "1 dB"
    assert curve[-1][condition] > curve[0][condition]
    events = EventAccumulator(str(path.with_suffix(".run"))).Reload()
    logged = events.Scalars(f"psnr/{condition.replace(' ', '_')}")
    assert [event.step for event in logged] == [0, 10, 20, 30]


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(tiny_casr_recipe, photos, tmp_path):
    def command(name):
        options = ["--data", photos, "--out", tmp_path / f"{name}.safetensors", "--steps", "80"]
        return [
            *COMMAND,
            "train",
            tiny_casr_recipe,
            *options,
            "--set",
            "picture_link.learnable=true",
        ]

    process = subprocess.Popen(command("broken"), stderr=subprocess.DEVNULL)
    while process.poll() is None and not (tmp_path / "broken.run/checkpoint.safetensors").exists():
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    resumed = subprocess.run(command("broken"), check=True, capture_output=True, text=True)
    assert "Resuming" in resumed.stderr
    subprocess.run(command("whole"), check=True, capture_output=True)
    assert len({load_model(path).model_id for path in tmp_path.glob("*.safetensors")}) == 1


def test_a_version_1_checkpoint_resumes(photos, tmp_path):
    (tmp_path / "m.run").mkdir()
    shutil.copy(DATA / "checkpoint-v1.safetensors", tmp_path / "m.run/checkpoint.safetensors")
    stored, facts = read_tensors(DATA / "checkpoint-v1.safetensors", "checkpoint")
    model = edgesr.train(DATA / "recipe-v1.toml", Run(photos, tmp_path / "m.safetensors", steps=11))
    assert model.lineage[0]["curve"][:2] == facts["progress"]["history"]
    assert model.lineage[0]["steps"] == 11
    torch.testing.assert_close(
        model.network.stem.weight, stored["modules/best.stem.weight"], atol=0.02, rtol=0
    )


def test_another_runs_checkpoint_is_not_resumed(tiny_casr_recipe, photos, tmp_path, monkeypatch):
    stop_at(monkeypatch, 12)
    with pytest.raises(KeyboardInterrupt):
        edgesr.train(tiny_casr_recipe, Run(photos, tmp_path / "m.safetensors", steps=20))
    with pytest.raises(EdgesrError, match=r"another recipe\.data\.batch"):
        edgesr.train(
            tiny_casr_recipe, Run(photos, tmp_path / "m.safetensors", settings=["data.batch=2"])
        )


def test_a_loss_that_is_not_finite_keeps_the_good_checkpoint(
    tiny_casr_recipe, photos, tmp_path, monkeypatch
):
    original, calls = Objective.forward, iter(range(1000))
    monkeypatch.setattr(
        Objective, "forward", lambda *a: original(*a) * (1 if next(calls) < 15 else torch.nan)
    )
    with pytest.raises(EdgesrError, match="not finite"):
        edgesr.train(tiny_casr_recipe, Run(photos, tmp_path / "m.safetensors", steps=100))
    tensors, facts = read_tensors(tmp_path / "m.run/checkpoint.safetensors", "checkpoint")
    assert facts["progress"]["step"] == 10
    assert all(tensor.isfinite().all() for tensor in tensors.values())
    assert not (tmp_path / "m.safetensors").exists()


def test_a_full_disk_loses_nothing(tiny_casr_recipe, photos, casr_file, tmp_path, monkeypatch):
    run, save = Run(photos, tmp_path / "m.safetensors", steps=30), Checkpoint.save

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def save_once(self, progress):
        save(self, progress)
        monkeypatch.setattr(os, "fsync", full)

    monkeypatch.setattr(Checkpoint, "save", save_once)
    with pytest.raises(OSError, match="No space"):
        edgesr.train(tiny_casr_recipe, run)
    monkeypatch.undo()
    assert edgesr.train(tiny_casr_recipe, run).model_id == load_model(casr_file).model_id


def test_training_stops_early_and_keeps_the_best(tiny_casr_recipe, photos, casr_file, tmp_path):
    settings = ["optimizer.learning_rate=0.05", "schedule.patience=2", "schedule.validate_every=2"]
    run = Run(photos, tmp_path / "m.safetensors", steps=100, settings=settings)
    model = edgesr.train(tiny_casr_recipe, run, init=casr_file)
    assert model.lineage[-1]["steps"] == 4
    assert model.model_id == load_model(casr_file).model_id


def test_two_processes_train_one_model_on_different_batches(
    tiny_casr_recipe, photos, casr_file, tmp_path
):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    options = [
        "--data",
        photos,
        "--out",
        tmp_path / "m.safetensors",
        "--steps",
        "30",
        "--device",
        "cpu",
    ]
    command = [
        *launch,
        "-m",
        "edgesr",
        "train",
        tiny_casr_recipe,
        *options,
        "--set",
        "picture_link.learnable=true",
    ]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=300,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote") == 1
    model, alone = load_model(tmp_path / "m.safetensors"), load_model(casr_file)
    assert model.lineage[0]["device"].startswith("2 x")
    assert model.model_id != alone.model_id
    assert model.lineage[0]["validation_db"] == pytest.approx(
        alone.lineage[0]["validation_db"], abs=0.3
    )


@pytest.mark.parametrize("family", ["casr", "codec"])
def test_a_student_learns_its_teachers_fault(family, photos, tmp_path, request):
    """Only a teacher that is wrong tells distillation from training on the targets."""
    file, recipe = (request.getfixturevalue(n) for n in (f"{family}_file", f"tiny_{family}_recipe"))
    teacher = load_model(file)
    if family == "casr":
        teacher.network.base.bias.data += 0.2
    else:
        teacher.network.decoder.corrector.offset.bias.data[0] += 5
    save_model(teacher, tmp_path / "t.safetensors")
    run = Run(photos, tmp_path / "s.safetensors", steps=40, seed=1)
    entry = edgesr.distill(tmp_path / "t.safetensors", recipe, run).lineage[0]
    assert entry["teacher"]["model_id"] == teacher.model_id
    condition = "mild" if family == "casr" else "19 dB"
    alone = edgesr.train(recipe, replace(run, out=tmp_path / "a.safetensors")).lineage[0]
    assert entry["curve"][-1][condition] < alone["curve"][-1][condition] - 2


def test_running_out_of_memory_names_the_fix(tiny_casr_recipe, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(Objective, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(EdgesrError, match=r"data\.batch"):
        edgesr.train(tiny_casr_recipe, Run(photos, tmp_path / "m.safetensors", steps=1))
