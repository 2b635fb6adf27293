"""A CASR-Net that averages over mirror images."""

import pytest
import torch

import edgesr
from edgesr.networks.widths import build_network
from edgesr.training.recipe import load_recipe


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize(("views", "mirrors"), [(2, [[], [2, 3]]), (4, [[], [2], [3], [2, 3]])])
def test_the_output_is_the_mean_of_the_mirrored_outputs(tiny_casr_recipe, scale, views, mirrors):
    settings = [f"network.scale={scale}", "data.crop=48"]
    single = build_network(load_recipe(tiny_casr_recipe, settings).network)
    torch.nn.init.normal_(single.detail.weight, std=0.02)
    several = build_network(single.config.model_copy(update={"views": views}))
    several.load_state_dict(single.state_dict())
    picture = 0.4 + 0.2 * torch.rand(1, 3, 13, 18)  # so that nothing clips
    outputs = torch.stack([single(picture.flip(axes)).flip(axes) for axes in mirrors])
    assert (outputs[0] - outputs[1]).abs().max() > 1e-3
    torch.testing.assert_close(several(picture), outputs.mean(0))


def test_init_takes_its_views_from_the_recipe(tiny_casr_recipe, casr_file, photos, tmp_path):
    run = edgesr.Run(photos, tmp_path / "two.safetensors", steps=1, settings=["network.views=2"])
    edgesr.train(tiny_casr_recipe, run, init=casr_file)
    one, two = (edgesr.info(file)["gmacs"] for file in (casr_file, run.out))
    assert two == pytest.approx(2 * one, rel=0.01)
