"""A compiled step must teach every layer what a plain one does."""

import shutil
from functools import partial

import pytest
import torch

from edgesr.networks.casr.blocks import PlainBlock
from edgesr.networks.config import Stage
from edgesr.networks.layers import Trunk
from edgesr.networks.model_file import load_model
from edgesr.tasks import task_of
from edgesr.training.dataset import PhotoDataset
from edgesr.training.loop import Trainer
from edgesr.training.recipe import load_recipe


@pytest.fixture
def coarse_gradient(tiny_casr_recipe, casr_file, photos, tmp_path):
    """One step's gradient for a layer that only the upsampling links to the loss."""

    def step(compiled):
        recipe = load_recipe(tiny_casr_recipe, [f"schedule.compile={str(compiled).lower()}"])
        objective = task_of(load_model(casr_file).network).objective(recipe)
        trainer = Trainer(
            objective, PhotoDataset(photos, recipe.data, torch.device("cpu"), 0), tmp_path, {}
        )
        trainer._step(0)
        return objective.network.trunk.reduce.weight.grad.flatten(), trainer.loss is not objective

    return step


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_the_compiled_gradient_reaches_the_coarse_stage():
    torch.manual_seed(0)
    trunk = Trunk(
        [Stage(width=16, up=[16]), Stage(width=32)], [partial(PlainBlock, second_kernel=1)] * 2
    )
    trunk.to(memory_format=torch.channels_last)
    features = torch.randn(4, 16, 48, 47).to(torch.bfloat16, memory_format=torch.channels_last)

    def loss():
        with torch.autocast("cpu", torch.bfloat16):
            return trunk(features, lambda deep: deep, None).float().square().mean()

    plain, fast = (
        torch.autograd.grad(each(), trunk.reduce.weight)[0] for each in (loss, torch.compile(loss))
    )
    assert (fast - plain).norm() < 0.05 * plain.norm()


class Forgetful(torch.nn.Module):
    """Stands in for a compiler that loses the gradient of the coarse stages."""

    def __init__(self, objective, **_):
        super().__init__()
        self.objective = objective

    def forward(self, *arguments):
        expand = self.objective.network.trunk.expand
        with expand.register_forward_hook(lambda _, __, maps: maps.detach() + 0 * maps):
            return self.objective(*arguments)


def test_a_compiler_that_loses_gradients_is_not_used(coarse_gradient, monkeypatch, caplog):
    monkeypatch.setattr(torch, "compile", Forgetful)
    (plain, _), (checked, used) = coarse_gradient(False), coarse_gradient(True)
    assert not used
    assert "not used" in caplog.text
    torch.testing.assert_close(checked, plain)


def test_a_sound_compiler_is_used(coarse_gradient, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    (plain, _), (checked, used) = coarse_gradient(False), coarse_gradient(True)
    assert used
    assert (checked - plain).norm() < 0.05 * plain.norm()
