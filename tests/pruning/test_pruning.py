import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import edgesr
from edgesr import EdgesrError, Run
from edgesr.networks.casr.config import CASRConfig
from edgesr.networks.model_file import load_model
from edgesr.networks.widths import build_network, layers_of, widths_of
from edgesr.pruning import schedule
from edgesr.pruning.channels import apply_cut, apply_cuts, plan_cuts
from edgesr.training.loop import Trainer
from edgesr.training.recipe import load_recipe


@pytest.mark.parametrize(
    ("name", "small"),
    [("casr-nano", []), ("cbjscc-nano", []), ("cbjscc-paper", ["network.width=32"])],
)
def test_pruning_zeroed_channels_leaves_the_output_unchanged(name, small):
    torch.manual_seed(0)
    config = load_recipe(name, small).network
    network, pruned = build_network(config), build_network(config)
    cuts = plan_cuts(network, 0.3)
    for cut in cuts:
        apply_cut(pruned, cut)
    # Silence each axis's second and following channels, as many as it is due to lose.
    full, narrow = widths_of(network), widths_of(pruned)
    for layer_name, layer in layers_of(network).items():
        weight = layer.weight.data.add_(0.02 * torch.randn_like(layer.weight))
        weight = weight.transpose(0, 1) if isinstance(layer, torch.nn.ConvTranspose2d) else weight
        inputs, outputs = (
            slice(1, 1 + a - b) for a, b in zip(full[layer_name], narrow[layer_name], strict=True)
        )
        weight[outputs], weight[:, inputs] = 0, 0
        if layer.bias is not None:
            layer.bias.data[outputs] = 0
    picture = torch.rand(1, 3, 32, 40)
    before = network(picture)
    assert before.std() > 0.01
    for cut in cuts:
        assert apply_cut(network, cut) == list(range(1, 1 + cut.before - cut.after))
    torch.testing.assert_close(network(picture), before, atol=1e-4, rtol=0)


@settings(max_examples=10)
@given(st.integers(8, 70), st.integers(8, 70), st.floats(0.15, 0.3))
def test_widths_end_on_multiples_of_8_within_the_ratio(width, inner, ratio):
    network = build_network(CASRConfig(stages=[{"width": width, "down": [inner]}, {"width": 64}]))
    before = widths_of(network)
    for cut in plan_cuts(network, ratio):
        apply_cut(network, cut)
    for name, (_, outputs) in widths_of(network).items():
        assert outputs >= (1 - ratio) * before[name][1] - 1e-6
        assert outputs == before[name][1] or outputs % 8 == 0
    assert network(torch.rand(1, 3, 9, 9)).shape == (1, 3, 36, 36)


def test_prune_reports_before_and_after_and_refuses_a_second_time(cli, casr_file, photos, tmp_path):
    options = ["--data", photos, "--steps", 10, "--out"]
    report = cli("prune", casr_file, *options, tmp_path / "p.safetensors", "--json").json
    assert report["after"]["params"] < report["before"]["params"]
    assert report["after"]["gmacs"] < 0.7 * report["before"]["gmacs"]
    assert (report["before"]["widths"]["stem"], report["after"]["widths"]["stem"]) == (32, 24)
    assert report["speedup"] > 0
    assert "detail" in [name for names in report["left"].values() for name in names]
    assert report["rounds"] == len(report["cuts"])
    again = cli(
        "prune", tmp_path / "p.safetensors", "--ratio", 0.2, *options, tmp_path / "q.safetensors"
    )
    assert again.status == 1
    assert "already lost 25%" in again.message
    assert (
        "at most 0.3"
        in cli("prune", casr_file, "--ratio", 0.31, *options, tmp_path / "q.safetensors").message
    )


def test_pruning_a_codec_keeps_its_ratio(codec_file, photos, tmp_path):
    codec = edgesr.prune(
        codec_file, Run(photos, tmp_path / "p.safetensors", steps=4), rounds=2
    ).network
    assert widths_of(codec)["encoder.stem"][1] == 24
    assert codec.encode(torch.rand(1, 3, 16, 16)).numel() / 2 == 3 * 16 * 16 / 6


@pytest.mark.parametrize("ruined", [0, 2])
def test_a_round_past_the_gate_is_dropped(casr_file, photos, tmp_path, monkeypatch, caplog, ruined):
    cuts = plan_cuts(load_model(casr_file).network, 0.3)

    def ruinous(network, chosen):
        kept = apply_cuts(network, chosen)
        if chosen == [cuts[ruined]]:
            network.base.bias.data += 0.3
        return kept

    monkeypatch.setattr(schedule, "apply_cuts", ruinous)
    run = Run(photos, tmp_path / "p.safetensors", steps=0)
    if ruined:
        entry = edgesr.prune(casr_file, run).lineage[-1]
        assert entry["failed_round"]["round"] == 3
        assert "Keeping the model of round 2" in caplog.text
        widths = widths_of(load_model(run.out).network)
        assert [widths[cut.layer][1] for cut in cuts[1:3]] == [cuts[1].after, cuts[2].before]
    else:
        with pytest.raises(EdgesrError, match="Nothing was written"):
            edgesr.prune(casr_file, run)
        assert not run.out.exists()
        assert not list(run.folder.rglob("*.safetensors"))


def test_an_interrupted_prune_ends_like_an_unbroken_one(casr_file, photos, tmp_path, monkeypatch):
    def prune(name):
        return edgesr.prune(
            casr_file, Run(photos, tmp_path / f"{name}.safetensors", steps=20), rounds=2
        )

    step = Trainer._step

    def interrupted(self, done):
        if self.progress.step == 12:
            raise KeyboardInterrupt
        return step(self, done)

    monkeypatch.setattr(Trainer, "_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        prune("broken")
    monkeypatch.undo()
    assert prune("broken").model_id == prune("whole").model_id
