import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy import ndimage
from torch.nn import functional as F

from edgesr.channels.generator import Generator
from edgesr.channels.reduce import reduce_bicubic
from edgesr.networks.casr.holes import fill_holes
from edgesr.networks.widths import build_network
from edgesr.runtime.common.errors import EdgesrError
from edgesr.tasks import task_of
from edgesr.tasks.losses import Perceptual, charbonnier, sobel, squared_error
from edgesr.tasks.recipe import Optimizer
from edgesr.training.optimizers import make_optimizer
from edgesr.training.recipe import load_recipe
from tests.training.vgg import write_random_vgg


def test_charbonnier_and_sobel_follow_their_equations():
    a, b = torch.rand(2, 1, 3, 9, 9)
    assert charbonnier(a, a) == pytest.approx(1e-3)
    assert charbonnier(a + 0.5, a) == pytest.approx(0.5, rel=1e-4)
    edges = [
        ndimage.sobel(plane, axis)[1:-1, 1:-1] for plane in (a - b)[0].numpy() for axis in (0, 1)
    ]
    assert sobel(a, b) == pytest.approx(np.abs(edges).mean(), rel=1e-5)


def test_squared_error_is_the_same_before_the_pixel_shuffle():
    a, b = torch.rand(2, 2, 3, 8, 8)
    luma = torch.einsum("bchw,c->bhw", a - b, torch.tensor([0.299, 0.587, 0.114]))
    unshuffled = F.pixel_unshuffle(a, 4), F.pixel_unshuffle(b, 4)
    torch.testing.assert_close(squared_error(*unshuffled, chroma=0), luma.square().mean((1, 2)))


def test_the_perceptual_loss_reads_vgg_19_up_to_relu4_4(tmp_path):
    stored = write_random_vgg(tmp_path / "vgg.safetensors")
    a, b = torch.rand(2, 1, 3, 16, 16)

    def relu4_4(x):
        x = (x - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor(
            [0.229, 0.224, 0.225]
        )[:, None, None]
        for index in (0, 2, 5, 7, 10, 12, 14, 16, 19, 21, 23, 25):
            x = F.max_pool2d(x, 2) if index in (5, 10, 19) else x
            x = F.conv2d(
                x, stored[f"features.{index}.weight"], stored[f"features.{index}.bias"], padding=1
            ).relu()
        return x

    loss = Perceptual(str(tmp_path / "vgg.safetensors"))(a, b)
    assert loss > 0
    torch.testing.assert_close(loss, F.mse_loss(relu4_4(a), relu4_4(b)))
    save_file({"other": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(EdgesrError, match="does not hold VGG-19"):
        Perceptual(str(tmp_path / "other.safetensors"))


def prepared(recipe_path, settings, teacher=False):
    recipe = load_recipe(recipe_path, ["loss.pixel='charbonnier'", *settings])
    networks = [build_network(recipe.network) for _ in range(1 + teacher)]
    objective = task_of(networks[0]).objective(recipe, *networks[1:])
    return objective, objective.prepare(
        torch.rand(2, 3, 48, 48), np.random.default_rng(0), Generator(0), True
    )


def test_distillation_is_equation_18(tiny_casr_recipe):
    objective, batch = prepared(tiny_casr_recipe, [], teacher=True)
    (ours, z), (theirs, y) = (
        n.restore(fill_holes(batch.inputs, batch.channel.lost))
        for n in (objective.network, objective.teacher)
    )
    assert z.shape == (2, 64)
    expected = 0.6 * F.mse_loss(ours, theirs) + 0.4 * F.mse_loss(F.normalize(z), F.normalize(y))
    torch.testing.assert_close(objective(batch, True, torch.float32), expected)


def test_consistency_starts_in_stage_two_and_repeats_the_same_damage(tiny_casr_recipe):
    objective, batch = prepared(tiny_casr_recipe, [])
    again = batch.channel.apply(reduce_bicubic(batch.pictures, 2).clamp(0, 1))
    assert torch.equal(again, batch.inputs)
    output = F.pixel_shuffle(
        objective.network.restore(fill_holes(batch.inputs, batch.channel.lost))[0], 2
    )
    term = F.l1_loss(batch.channel.apply(reduce_bicubic(output, 2)), batch.inputs)
    added = objective(batch, True, torch.float32) - objective(batch, False, torch.float32)
    torch.testing.assert_close(added, 0.5 * term)


def test_soap_solves_a_badly_conditioned_filter_better_than_adam():
    torch.manual_seed(0)
    smooth = F.avg_pool2d(torch.randn(4, 1, 24, 24) + 0.3 * torch.randn(4, 4, 24, 24), 5, 1)
    target, errors = F.conv2d(smooth, torch.randn(4, 4, 3, 3)), {}
    for kind in ("adam", "soap"):
        weight = torch.nn.Parameter(torch.zeros(4, 4, 3, 3))
        optimizer = make_optimizer([weight], Optimizer(kind=kind, learning_rate=0.05))
        for _ in range(200):
            optimizer.zero_grad()
            errors[kind] = F.mse_loss(F.conv2d(smooth, weight), target)
            errors[kind].backward()
            optimizer.step()
    assert errors["soap"] < errors["adam"] / 2
