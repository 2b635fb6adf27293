import pytest
import torch

import edgesr
from edgesr import Run
from edgesr.catalog import shipped
from edgesr.networks.widths import build_network, widths_of
from edgesr.opening import open_model
from edgesr.pruning.channels import apply_cuts, plan_cuts
from edgesr.training import starting
from edgesr.training.recipe import load_recipe
from edgesr.training.starting import shipped_start
from tests.foreign import plain
from tests.training.test_jobs import stop_at

SMALL = ["data.crop=48", "data.batch=2"]


@pytest.mark.parametrize("name", sorted(set(shipped(".toml")) & set(shipped(".safetensors"))))
@torch.no_grad()
def test_a_shipped_recipe_starts_at_full_width_with_the_shipped_output(name):
    config, picture = load_recipe(name).network, torch.rand(1, 3, 32, 32)
    start = shipped_start(config)
    assert start.model.name == name
    assert widths_of(start.model.network) == widths_of(build_network(config))
    expected = open_model(name).network.adapted(config)(picture)
    torch.testing.assert_close(start.model.network(picture), expected, atol=1e-4, rtol=0)
    if start.shipped_widths:
        apply_cuts(start.model.network, plan_cuts(start.model.network, 0.3))
        torch.testing.assert_close(start.model.network(picture), expected, atol=1e-4, rtol=0)


def test_a_run_says_when_it_is_worse_than_the_shipped_model(cli, photos, tmp_path):
    options = ["--data", photos, "--steps", 1, *(f"--set={each}" for each in SMALL), "--out"]
    cold = cli("train", "casr-nano", "--init", "none", *options, tmp_path / "a.safetensors")
    assert "dB WORSE than the shipped casr-nano" in cold.out
    warm = cli("train", "casr-nano", *options, tmp_path / "b.safetensors", "--json").json
    found = warm["comparison"]
    assert found["before"] == pytest.approx(found["shipped"]["scores"], abs=0.05)
    assert not found["worse"]


def test_a_stopped_run_from_random_weights_resumes_as_it_began(photos, tmp_path, monkeypatch):
    run = Run(photos, tmp_path / "m.safetensors", 3, settings=[*SMALL, "schedule.validate_every=2"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 2)
        edgesr.train("casr-nano", run, "none")
    entry = edgesr.train("casr-nano", run).lineage[-1]
    assert (entry["started_from"], [point["step"] for point in entry["curve"]]) == (None, [0, 2, 3])


def test_a_stopped_run_resumes_after_the_shipped_weights_change(photos, tmp_path, monkeypatch):
    def train(name):
        run = Run(photos, tmp_path / name, 3, settings=[*SMALL, "schedule.validate_every=2"])
        return edgesr.train("casr-nano", run)

    earlier = starting.shipped_models()
    for model in earlier:
        next(model.network.parameters()).data.mul_(0.9)
    with monkeypatch.context() as patch:
        patch.setattr(starting, "_shipped", lambda: earlier)
        whole = train("whole.safetensors")
        stop_at(patch, 2)
        with pytest.raises(KeyboardInterrupt):
            train("stopped.safetensors")
    assert train("stopped.safetensors").lineage[-1]["curve"] == whole.lineage[-1]["curve"]


def test_a_stopped_run_from_narrower_weights_asks_for_its_init(photos, tmp_path, monkeypatch):
    settings = [*SMALL, "schedule.validate_every=2", "optimizer.learning_rate=1e-4"]
    run = Run(photos, tmp_path / "m.safetensors", 3, settings=settings)
    stop_at(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        edgesr.train("casr-nano", run, "casr-nano")
    with pytest.raises(edgesr.EdgesrError, match="another init"):
        edgesr.train("casr-nano", run)


def test_an_imported_teacher_sees_no_damage_and_gives_no_beta_term(
    tiny_casr_recipe, photos, tmp_path, monkeypatch
):
    seen, network = [], type(open_model(plain()).network)
    monkeypatch.setattr(
        network,
        "subpixels",
        lambda self, x, call=network.subpixels: seen.append(x) or call(self, x),
    )
    run = Run(photos, tmp_path / "s.safetensors", steps=2, settings=["picture_link.loss=0.9"])
    assert edgesr.distill(plain(), tiny_casr_recipe, run).lineage[-1]["beta_term"] is False
    assert len(seen) == 2
    assert (torch.cat(seen) == 0).float().mean() < 0.2
