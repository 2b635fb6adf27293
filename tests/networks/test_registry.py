"""A network that the toolkit has never heard of, registered here and nowhere else."""

from typing import Literal

import cv2
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import edgesr
from edgesr.networks.config import NetworkConfig
from edgesr.networks.model_file import Model, save_model
from edgesr.networks.registry import NETWORKS, RestorationNetwork, register
from edgesr.runtime.inference.restorer import History
from edgesr.tasks.base import dynamic_port
from tests.workstation import TRAINING


class ToyConfig(NetworkConfig):
    family: Literal["toy"] = "toy"
    width: int = 16


class Toy(RestorationNetwork):
    config_type = ToyConfig
    scale = 2

    def __init__(self, config):
        super().__init__(config)
        self.hidden = nn.Conv2d(3, config.width, 3, padding=1)
        self.out = nn.Conv2d(config.width, 12, 3, padding=1)

    def forward(self, picture):
        return F.pixel_shuffle(self.out(self.hidden(picture).relu()), 2)

    def fixed_layers(self):
        return [self.out]


class Recurrent(Toy):
    """Adds the frame before."""

    extra_inputs = (dynamic_port("previous", 3)._replace(state_from="current"),)

    def forward(self, picture, previous=0):
        return F.interpolate(picture + previous, scale_factor=2.0), picture.clamp(0, 1)


@pytest.fixture(autouse=True)
def unregistered_afterwards():
    yield
    del NETWORKS["toy"]


def test_a_toy_network_is_trained_pruned_exported_and_run(photos, tmp_path):
    register(Toy)
    recipe, trained, pruned = (tmp_path / n for n in ("r.toml", "t.safetensors", "p.safetensors"))
    recipe.write_text('[network]\nfamily = "toy"\nwidth = 32' + TRAINING)
    curve = edgesr.train(recipe, edgesr.Run(photos, trained, steps=60)).lineage[0]["curve"]
    assert curve[-1]["clean"] > curve[0]["clean"] + 3
    network = edgesr.prune(trained, edgesr.Run(photos, pruned, steps=30)).network
    assert network.hidden.out_channels == 24
    edgesr.export_model(pruned, tmp_path / "bundle", (120, 96))
    assert edgesr.run(tmp_path / "bundle", photos / "coffee.png", tmp_path / "o.png")["frames"] == 1
    rgb = cv2.dnn.blobFromImage(cv2.imread(str(photos / "coffee.png")), 1 / 255, swapRB=True)
    expected = network(torch.from_numpy(rgb))[0].detach().clamp(0, 1).flip(0).permute(1, 2, 0)
    np.testing.assert_allclose(cv2.imread(str(tmp_path / "o.png")), 255 * expected, atol=1)


def test_a_network_with_state_is_exported_timed_and_run(tmp_path):
    save_model(Model("r", register(Recurrent)(ToyConfig())), tmp_path / "r.safetensors")
    edgesr.export_model(tmp_path / "r.safetensors", tmp_path / "bundle", (8, 6))
    assert edgesr.bench(tmp_path / "bundle", frames=2)["fps"] > 0
    model, history = edgesr.load(tmp_path / "bundle"), History()
    frames = [np.full((6, 8, 3), level, np.uint8) for level in (10, 20, 40)]
    assert [model.restore(frame, history=history)[0, 0, 0] for frame in frames] == [10, 30, 60]
