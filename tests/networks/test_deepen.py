"""Starting a deeper or a shallower CASR-Net from a trained one."""

import pytest
import torch

import edgesr
from edgesr.networks.model_file import load_model
from edgesr.networks.widths import build_network, count_params
from edgesr.pruning.channels import apply_cut, plan_cuts
from edgesr.training.recipe import load_recipe

DEEPER = "network.stages=[{width=32,down=[16],up=[32,24]},{width=16,down=[40,40]}]"


@pytest.mark.parametrize("plain_stages", [(0, 0), (1, 1), (1, 0)])
def test_new_blocks_change_nothing_yet_learn(tiny_casr_recipe, plain_stages):
    before, after = (f"network.plain_stages={count}" for count in plain_stages)
    network = build_network(load_recipe(tiny_casr_recipe, [before]).network)
    deeper = network.adapted(load_recipe(tiny_casr_recipe, [after, DEEPER]).network)
    assert count_params(deeper) > count_params(network)
    picture = torch.rand(2, 3, 19, 26)
    torch.testing.assert_close(deeper(picture), network(picture))
    deeper(picture).square().mean().backward()
    assert deeper.trunk.up[1].second.weight.grad.abs().sum() > 0


@pytest.mark.parametrize(
    "change",
    [
        "network.stages=[{width=32,up=[24,32]},{width=16,down=[40]}]",
        "network.stages=[{width=32,up=[32]},{width=16,down=[40]},{width=16}]",
        "network.attention_window=5",
        "network.second_kernel=1",
    ],
)
def test_any_other_change_is_refused(tiny_casr_recipe, change):
    network = build_network(load_recipe(tiny_casr_recipe).network)
    assert network.adapted(load_recipe(tiny_casr_recipe, [change]).network) is None


@torch.no_grad()
def test_parts_that_did_nothing_can_be_left_out_of_a_pruned_network(tiny_casr_recipe):
    network = build_network(load_recipe(tiny_casr_recipe, [DEEPER]).network)
    apply_cut(network, plan_cuts(network, 0.3)[0])
    trunk = network.trunk
    for block in (*trunk.down, *trunk.up, trunk.coarser.down[1]):
        for layer in (block.excite, block.gamma, block.beta):
            layer.weight.zero_()
    for block in (trunk.down[0], trunk.up[1], trunk.coarser.down[1]):
        block.second.weight.zero_()
    lighter = network.adapted(load_recipe(tiny_casr_recipe, ["network.plain_stages=1"]).network)
    assert count_params(lighter) < 0.8 * count_params(network)
    picture = torch.rand(2, 3, 19, 26)
    torch.testing.assert_close(lighter(picture), network(picture))


def test_a_pruned_network_is_refused(tiny_casr_recipe):
    network = build_network(load_recipe(tiny_casr_recipe).network)
    apply_cut(network, plan_cuts(network, 0.3)[0])
    assert network.adapted(load_recipe(tiny_casr_recipe, [DEEPER]).network) is None


def test_training_goes_on_from_the_shallower_models_score(
    tiny_casr_recipe, casr_file, photos, tmp_path
):
    run = edgesr.Run(photos, tmp_path / "deeper.safetensors", steps=2, settings=[DEEPER])
    before, after = edgesr.train(tiny_casr_recipe, run, init=casr_file).lineage
    assert after["init"] == load_model(casr_file).model_id
    scores = [value for name, value in after["curve"][0].items() if name != "step"]
    assert sum(scores) / len(scores) == pytest.approx(before["validation_db"], abs=0.02)
