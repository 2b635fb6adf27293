import pytest

import edgesr
from edgesr import Run
from edgesr.networks.widths import count_params
from tests.training.vgg import write_random_vgg

SMALL = ["data.crop=32", "data.batch=1"]


def test_casr_goes_through_train_distill_prune_and_export(photos, tmp_path):
    write_random_vgg(tmp_path / "vgg.safetensors")
    teacher, student, pruned = (tmp_path / f"{name}.safetensors" for name in "tsp")
    settings = [*SMALL, f"loss.vgg_weights='{tmp_path / 'vgg.safetensors'}'"]
    edgesr.train("casr-paper", Run(photos, teacher, steps=2, settings=settings))
    edgesr.distill(teacher, "casr-paper-student", Run(photos, student, steps=2, settings=settings))
    model = edgesr.prune(student, Run(photos, pruned, steps=2), rounds=2)
    assert count_params(model.network) == pytest.approx(2.1e6, rel=0.05)
    assert edgesr.export_model(pruned, tmp_path / "bundle", (24, 16))["fp16_cost_db"] < 0.05


def test_the_codec_trains_with_lion_and_exports(photos, tmp_path):
    run = Run(photos, tmp_path / "c.safetensors", steps=10, settings=[*SMALL, "network.width=16"])
    curve = edgesr.train("cbjscc-paper", run).lineage[0]["curve"]
    assert curve[-1]["7 dB"] > curve[0]["7 dB"]
    assert edgesr.export_model(run.out, tmp_path / "bundle", (30, 18))["fp16_cost_db"] < 0.05
