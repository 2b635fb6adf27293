"""Workers must give the batches that the training process would have made."""

import pytest
import torch

from edgesr.networks.widths import build_network
from edgesr.tasks import task_of
from edgesr.training.batches import Batches
from edgesr.training.dataset import PhotoDataset
from edgesr.training.recipe import load_recipe

pytestmark = pytest.mark.filterwarnings("ignore:.*(multi-threaded|worker processes)")


def batches(recipe, photos, *settings):
    recipe = load_recipe(recipe, list(settings))
    torch.manual_seed(0)
    objective = task_of(build_network(recipe.network)).objective(recipe)
    return Batches(objective, PhotoDataset(photos, recipe.data, torch.device("cpu"), 0), 0)


@pytest.mark.parametrize("turns", [[], ["data.memory_mb=1", "data.turn_steps=2"]])
def test_workers_make_the_same_batches(tiny_casr_recipe, photos, turns):
    here, ahead = (batches(tiny_casr_recipe, photos, f"data.workers={n}", *turns) for n in (0, 2))
    for step in range(3, 8):
        ours, theirs = here.get(step, False), ahead.get(step, False)
        torch.testing.assert_close(theirs.inputs, ours.inputs)
        torch.testing.assert_close(theirs.pictures, ours.pictures, atol=0.51 / 255, rtol=0)
    ahead.close()


def test_each_workers_scenes_get_their_own_state_back(tiny_casr_recipe, photos):
    video = ["network.family='casr-video'", "data.crop=96", "data.batch=8", "data.workers=2"]
    ahead, frames = batches(tiny_casr_recipe, photos, *video), []
    for step in range(6):
        batch = ahead.get(step, False)
        frames.append(batch.pictures[:, 1:2])
        if step >= 2:
            torch.testing.assert_close(batch.state, frames[-3])
            own, other = ((frames[-1] - frames[n]).abs().mean() for n in (-3, -2))
            assert own < other
        ahead.objective.scenes.state.copy_(frames[-1])  # as a step would
    ahead.close()
