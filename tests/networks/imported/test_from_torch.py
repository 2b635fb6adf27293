import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

import edgesr
from edgesr import EdgesrError
from edgesr.evaluation.damage import to_tensor
from edgesr.opening import open_model
from tests.foreign import Enlarger, Lambda, plain


@pytest.mark.parametrize("kind", ["zip.pth", "old.pth", "m.safetensors"])
def test_weights_that_spandrel_knows_give_its_picture(kind, photos, tmp_path):
    from spandrel.architectures.Compact import Compact

    torch.manual_seed(0)
    network, path = Compact(num_feat=8, num_conv=1, upscale=2).eval(), tmp_path / kind
    network.body[-1].weight.data *= 0.05
    network.body[-1].bias.data *= 0.05
    if kind.endswith(".pth"):
        zipped = kind == "zip.pth"
        torch.save({"params": network.state_dict()}, path, _use_new_zipfile_serialization=zipped)
    else:
        save_file(network.state_dict(), path)
    photo = cv2.imread(str(photos / "coffee.png"))
    expected = network(to_tensor(photo))[0].detach().clamp(0, 1).flip(0).permute(1, 2, 0) * 255
    np.testing.assert_allclose(edgesr.load(path).restore(photo), expected, atol=1)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_files_code_is_never_run(zipped, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"w": Payload()}, tmp_path / "m.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(EdgesrError, match="never run"):
        edgesr.load(tmp_path / "m.pth")
    assert not (tmp_path / "ran").exists()


def test_other_files_get_a_message(tmp_path):
    torch.save(plain().state_dict(), tmp_path / "own.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "own.pth").read_bytes()[:999])
    (tmp_path / "text.onnx").write_text("<html>Not found</html>")
    (tmp_path / "empty.onnx").touch()
    messages = {"own.pth": "import_model", "cut.pth": "cut short|damaged", "text.onnx": "cut short"}
    for name, message in {**messages, "empty.onnx": "its inputs are none"}.items():
        with pytest.raises(EdgesrError, match=rf"{name}.*({message})"):
            edgesr.load(tmp_path / name)


def test_a_module_is_scored_and_timed_and_stays_as_it_was(photos):
    module = plain().train()
    report = edgesr.evaluate(module, photos)
    assert report["psnr_db"] == pytest.approx(report["bicubic"]["psnr_db"], abs=2)
    timing = edgesr.bench(module, (16, 16), 1, vs=plain(gain=100))
    assert timing["params"] == sum(each.numel() for each in module.parameters())
    assert module.training


def test_adaptive_pooling_exports_at_a_fixed_size_and_prints_nothing(tmp_path, capfd):
    def body(x):
        pooled = F.adaptive_max_pool2d(x, (x.shape[2] // 8, x.shape[3] // 8))
        return x * F.interpolate(pooled, x.shape[2:])

    assert edgesr.export_model(Enlarger(Lambda(body)), tmp_path / "b", (30, 21))["size"] == [30, 21]
    assert capfd.readouterr().out == ""


def test_a_version_1_file_opens_whole():
    model = open_model(Path(__file__).parents[2] / "data/imported-v1.onnx")
    assert (model.network.scale, model.lineage[0]["command"]) == (2, "prune")
    assert model.network.config.widths["layers.head"] == (3, 32)
    assert model.network.layers["head"].out_channels == 24
    torch.testing.assert_close(
        model.network(torch.full((1, 3, 8, 8), 0.5)),
        torch.full((1, 3, 16, 16), 0.5),
        atol=0.05,
        rtol=0,
    )
