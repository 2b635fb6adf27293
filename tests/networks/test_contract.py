"""One contract for every architecture: forward, backward, save, load, prune, export, compare."""

import numpy as np
import pytest
import torch

from edgesr.catalog import shipped
from edgesr.export.graphs import fix_sizes, open_session
from edgesr.export.rules import broken_rules
from edgesr.export.tracing import trace
from edgesr.networks.model_file import Model, load_model, save_model
from edgesr.networks.registry import NETWORKS
from edgesr.networks.widths import build_network, count_params, widths_of
from edgesr.pruning.channels import apply_cut, plan_cuts
from edgesr.training.recipe import load_recipe

# The paper's networks keep their layout but are cut down, for time.
SMALLER = {
    "casr-paper": ["network.stages=[{width=32,down=[32,32]}]"],
    "casr-paper-student": ["network.stages=[{width=40,down=[32]}]"],
    "cbjscc-paper": ["network.width=32"],
}
CASES = [(name, SMALLER.get(name, [])) for name in shipped(".toml")] + [
    ("casr-nano", ["network.scale=2"]),
    ("casr-nano", ["network.scale=3", "data.crop=120"]),
    ("cbjscc-nano", ["network.ratio_96ths=8"]),
]


def test_every_registered_network_has_a_case():
    assert {load_recipe(*case).network.family for case in CASES} == NETWORKS.keys() - {"onnx"}


def pictures(network, batch):
    """With a mask, for a network that takes one."""
    if network.task == "codec":
        return network(batch)
    return network.restored(batch, (batch.amax(1, keepdim=True) == 0).float())


def through(graphs, array):
    for graph in graphs.values():
        size = array.shape[:1:-1]
        feed = {port.name: np.zeros(port.shape_at(size), np.float32) for port in graph.inputs[1:]}
        if "lost" in feed:
            feed["lost"][:] = array.max(1) == 0
        array = open_session(graph.model).run(None, {graph.inputs[0].name: array, **feed})[0]
    return array


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_contract(name, settings, tmp_path):
    torch.manual_seed(0)
    network = build_network(load_recipe(name, settings).network)
    picture = (torch.rand(2, 3, 21, 34) * 255).round() / 255
    picture[:, :, 8:16, 8:16] = 0
    output = pictures(network, picture)
    assert output.shape == (2, 3, 21 * network.scale, 34 * network.scale)
    torch.testing.assert_close(pictures(network, picture[1:]), output[1:], atol=1e-4, rtol=0)
    output.square().mean().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in network.parameters())

    before = count_params(network)
    for cut in plan_cuts(network, 0.3):
        apply_cut(network, cut)
    assert count_params(network) < 0.9 * before
    save_model(Model(name, network), tmp_path / "model.safetensors")
    loaded = load_model(tmp_path / "model.safetensors").network
    assert widths_of(loaded) == widths_of(network)
    torch.testing.assert_close(
        pictures(loaded, picture), pictures(network, picture), atol=5e-3, rtol=0
    )

    dynamic = trace(loaded)
    for height, width in [(21, 34), (1, 1), (19, 2)]:
        crop = picture[:1, :, :height, :width]
        expected = pictures(loaded, crop).detach().numpy()
        fixed = fix_sizes(dynamic, (width, height))
        assert not any(broken_rules(graph.model) for graph in fixed.values())
        np.testing.assert_allclose(through(fixed, crop.numpy()), expected, atol=1e-3)
        uncut = through(dynamic, crop.numpy())[:, :, : expected.shape[2], : expected.shape[3]]
        np.testing.assert_allclose(uncut, expected, atol=1e-3)
