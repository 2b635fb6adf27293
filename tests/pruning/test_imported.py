import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import edgesr
from edgesr import EdgesrError, Run
from edgesr.networks.imported.graph import Runner
from edgesr.networks.widths import layers_of
from edgesr.opening import open_model
from edgesr.pruning.channels import apply_cuts, plan_cuts
from tests.foreign import Enlarger, Lambda, conv, plain, to_onnx


def attention(x, a, b, c):
    return a(x) * c(b(F.adaptive_avg_pool2d(x, 1)).relu()).sigmoid()


def split(x, a, b):
    first, second = a(x).split([8, 24], 1)
    return b(torch.cat([second, first], 1))


BODIES = {
    "plain": (lambda: plain().body, 2),
    "residual": (lambda: Lambda(lambda x, a, b: x + b(a(x).relu()), conv(32, 40), conv(40, 32)), 2),
    "dense": (
        lambda: Lambda(
            lambda x, a, b, c: c(b(torch.cat([x, a(x).relu()], 1))),
            *(conv(32, 40), conv(72, 72, groups=72), conv(72, 32, 1)),
        ),
        3,
    ),
    "attention": (lambda: Lambda(attention, conv(32, 32), conv(32, 8, 1), conv(8, 32, 1)), 2),
    "split": (lambda: Lambda(split, conv(32, 32), conv(32, 32)), 2),
    "transposed": (
        lambda: nn.Sequential(conv(32, 32, stride=2), nn.ConvTranspose2d(32, 32, 4, 2, 1)),
        3,
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_cut_equals_silencing_those_channels_and_is_written_back(name):
    torch.manual_seed(0)
    body, groups = BODIES[name]
    network = open_model(Enlarger(body())).network
    cuts, pruned = plan_cuts(network, 0.3), copy.deepcopy(network)
    assert len(cuts) == groups
    for key, kept in apply_cuts(pruned, cuts).items():
        layer = layers_of(network)[key]
        mask = torch.zeros(layer.out_channels, 1, 1)
        mask[kept] = 1
        layer.register_forward_hook(lambda _, __, output, mask=mask: output * mask)
    picture = torch.rand(1, 3, 19, 26)
    expected = network(picture).detach().numpy()
    np.testing.assert_allclose(Runner(pruned.to_onnx())(picture.numpy()), expected, atol=1e-5)


def test_the_channels_that_carry_the_picture_past_loud_blocks_stay():
    torch.manual_seed(0)
    module = Enlarger(BODIES["residual"][0]())
    first, second = module.body.layers
    with torch.no_grad():
        first.weight *= 30
        first.weight[:, :3], second.weight[:3] = 0.7 * first.weight[:, :3], 0.7 * second.weight[:3]
        second.weight /= 30
        module.head.weight[:3] *= 2
        module.tail.weight[:, :3] *= 2
    network = open_model(module).network
    assert apply_cuts(network, plan_cuts(network, 0.3))["layers.head"][:3] == [0, 1, 2]


def test_prune_recovers_the_original_and_keeps_the_cap(cli, photos, tmp_path):
    path, out = to_onnx(plain(), tmp_path / "m.onnx"), tmp_path / "p.onnx"
    options = ["--data", photos, "--steps", 20, "--set", "data.batch=4", "--out"]
    assert "ends in .onnx" in cli("prune", path, *options, tmp_path / "p.safetensors").message
    report = cli("prune", path, *options, out, "--json").json
    assert report["after"]["gmacs"] < 0.75 * report["before"]["gmacs"]
    assert list(report["left"].values()) == [["layers.tail"]]
    assert report["refitted_rounds"] == 1
    cut, picture = open_model(path).network, torch.rand(1, 3, 32, 32)
    apply_cuts(cut, plan_cuts(cut, 0.3))
    errors = [
        F.mse_loss(each(picture), plain()(picture)) for each in (open_model(out).network, cut)
    ]
    assert errors[0] < errors[1] / 4
    assert edgesr.info(out)["lineage"][0]["teacher"]["name"] == "m"
    assert "already lost 25%" in cli("prune", out, *options, tmp_path / "q.onnx").message


def test_a_graph_that_torch_cannot_run_is_exported_but_not_pruned(photos, tmp_path):
    module = Enlarger(Lambda(torch.atan))
    with pytest.raises(EdgesrError, match=r"Atan node .*distill --teacher"):
        edgesr.prune(module, Run(photos, tmp_path / "p.onnx", steps=1))
    edgesr.export_model(module, tmp_path / "b", (24, 16))


def test_the_pipeline_takes_a_denoiser(cli, photos, tmp_path):
    path = to_onnx(plain(scale=1), tmp_path / "m.onnx")
    options = ["--data", photos, "--steps", 5, "--size", "32x24", "--max-params", 99, "--json"]
    command = ["pipeline", "--model", path, "--out", tmp_path / "run", *options]
    assert "--max-drop is a share" in cli(*command, "--max-drop", 5).message
    report = cli(*command, "--max-drop", 0.2).json
    assert list(report["stages"]) == ["original", "pruned"]
    assert list(report["stages"]["pruned"]["psnr_db"]) == ["damaged"]
    assert report["bench"]["verdict"] == "fail"
    assert "does not fit" in (tmp_path / "run/report.html").read_text()
    assert edgesr.load(tmp_path / "run/bundle").bundle.scale == 1
