"""The alignment of casr-video's state, its flow, and its training."""

import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional as F

import edgesr
from edgesr.evaluation.samples import sample_photos
from edgesr.networks.casr.video import Warp
from edgesr.networks.model_file import load_model
from edgesr.runtime.inference.flow import estimate_flow, guide
from edgesr.training.loop import Trainer

VIDEO = ["network.family='casr-video'", "data.crop=64"]


def test_the_warp_moves_a_smooth_picture_as_grid_sample_does():
    torch.manual_seed(0)
    state = F.interpolate(torch.rand(2, 1, 6, 8), (48, 64), mode="bicubic")
    flow = F.pad(torch.rand(2, 2, 12, 16) * 3 - 1.5, [0, 0, 0, 0, 0, 1])
    y, x = torch.meshgrid(torch.arange(48.0), torch.arange(64.0), indexing="ij")
    places = torch.stack([x, y]) + 4 * F.interpolate(flow[:, :2], scale_factor=4)
    grid = places.permute(0, 2, 3, 1) / torch.tensor([31.5, 23.5]) - 1
    expected = F.grid_sample(state, grid, "bicubic", align_corners=True)
    error = (F.pixel_shuffle(Warp(4)(state, flow), 4) - expected)[:, :, 8:-8, 8:-8]
    assert error.abs().mean() < 0.003 < 0.05 < (state - expected).abs().mean()


def test_the_flow_finds_a_pan_through_lost_blocks_and_gives_up_at_a_cut():
    photo, other = (cv2.imread(str(p)) for p in sample_photos(["astronaut.png", "coffee.png"]))
    before, after, other = (
        cv2.resize(x[:384, :384], (96, 96), interpolation=cv2.INTER_AREA)
        for x in (photo, photo[2:, 6:], other)
    )
    lost = np.zeros((96, 96), np.uint8)
    lost[40:48, 16:24], after[40:48, 16:24] = 1, 0
    flow = estimate_flow(guide(before), guide(after, lost))
    assert np.median(flow, (1, 2)) == pytest.approx([1.5, 0.5, 1], abs=0.1)
    assert not flow[2, :, -1].any()  # which the last frame did not show
    assert not estimate_flow(guide(before), guide(other)).any()
    assert not estimate_flow(guide(before[:5]), guide(before[:5])).any()


@pytest.mark.parametrize(("rows", "columns", "pan"), [(64, 64, 14), (180, 320, 70), (45, 75, 12)])
def test_the_flow_follows_a_pan_of_a_fifth_of_the_frame(rows, columns, pan):
    photo = cv2.imread(str(sample_photos(["astronaut.png"])[0]))
    before, after = (guide(photo[60 + n // 3 :, 100 + n :][:rows, :columns]) for n in (0, pan))
    assert np.median(estimate_flow(before, after), (1, 2)) == pytest.approx(
        [pan, pan // 3, 1], abs=0.1
    )
    flat = np.full_like(before, 40)
    assert not estimate_flow(flat, flat)[:2].any()


def test_it_learns_and_resumes_in_mid_scene(
    tiny_casr_recipe, casr_file, photos, tmp_path, monkeypatch
):
    def train(name):
        run = edgesr.Run(photos, tmp_path / f"{name}.safetensors", steps=40, settings=VIDEO)
        return edgesr.train(tiny_casr_recipe, run, init=casr_file)

    step = Trainer._step

    def interrupted(self, done):
        if self.progress.step == 23:
            raise KeyboardInterrupt
        return step(self, done)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_step", interrupted)
        train("broken")
    model = train("whole")
    assert train("broken").lineage[-1]["curve"] == model.lineage[-1]["curve"]
    first, *_, last = model.lineage[-1]["curve"]
    assert last["severe"] > first["severe"] + 0.1

    out = tmp_path / "pruned.safetensors"
    edgesr.prune(
        tmp_path / "whole.safetensors", edgesr.Run(photos, out, steps=4), teacher=casr_file
    )
    assert load_model(out).network.recall.out_channels == 24
