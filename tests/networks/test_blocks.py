import pytest
import torch
from torch.nn import functional as F

from edgesr.networks.casr.blocks import ModulatedBlock, modulations
from edgesr.networks.casr.holes import ceiling, fill_holes
from edgesr.networks.cbjscc.blocks import GDN
from edgesr.networks.cbjscc.config import CBJSCCConfig
from edgesr.networks.layers import WindowAttention
from edgesr.networks.widths import build_network, count_params
from edgesr.training.recipe import load_recipe


@pytest.mark.parametrize(
    ("width", "millions"),
    [(64, 0.87), (96, 1.85), (128, 3.21), (160, 4.96), (192, 7.09), (256, 12.49)],
)
def test_the_paper_codec_matches_table_1(width, millions):
    network = build_network(CBJSCCConfig(width=width))
    assert count_params(network) == pytest.approx(millions * 1e6, rel=0.01)


@pytest.mark.parametrize("name", ["cbjscc-nano", "cbjscc-paper"])
@pytest.mark.parametrize("t", [8, 16])
def test_each_picture_has_unit_power_at_ratio_t_over_96(name, t):
    narrow = ["network.width=16"] if name == "cbjscc-paper" else []
    codec = build_network(load_recipe(name, [f"network.ratio_96ths={t}", *narrow]).network)
    pictures = torch.rand(2, 3, 32, 48) * torch.tensor([0.1, 1]).view(2, 1, 1, 1)
    symbols = torch.view_as_complex(codec.encode(pictures).reshape(2, -1, 2))
    assert symbols.shape[1] / pictures[0].numel() == pytest.approx(t / 96)
    torch.testing.assert_close(symbols.abs().square().mean(1), torch.ones(2), atol=1e-3, rtol=0)


@pytest.mark.parametrize("side", [3, 5])
def test_window_attention_equals_torchs_on_unfolded_windows(side):
    query, (keys, values) = torch.randn(2, 8, 4, 5), torch.randn(2, 2, 8, 3 + side, 4 + side)
    offsets = torch.randn(1, 2, side, side)

    def windows(maps):  # [batch, head, position, key, depth]
        return F.unfold(maps, side).view(2, 4, 2, -1, 20).permute(0, 1, 4, 3, 2)

    asked = query.view(2, 4, 2, 1, 20).permute(0, 1, 4, 3, 2)
    expected = F.scaled_dot_product_attention(
        asked, windows(keys) + offsets.view(2, -1).T, windows(values)
    )
    got = WindowAttention(side)(query, keys, values, offsets)
    torch.testing.assert_close(got, expected[:, :, :, 0].transpose(2, 3).reshape(2, 8, 4, 5))


def test_a_fresh_gdn_follows_its_closed_form():
    x = torch.randn(1, 4, 3, 3)
    torch.testing.assert_close(GDN(4)(x), x / (1 + 0.1 * x * x).sqrt(), atol=2e-3, rtol=0)


def test_modulation_scales_and_shifts_each_channel():
    block, x, embedding = ModulatedBlock(8, 8, 3), torch.randn(2, 8, 4, 4), torch.randn(2, 64)
    block.second.weight.data.zero_()
    expected = (1 + block.gamma(embedding)) * x.permute(2, 3, 0, 1) + block.beta(embedding)
    torch.testing.assert_close(
        block(x, modulations(block, embedding)), expected.permute(2, 3, 0, 1)
    )


def test_lost_blocks_are_found_and_filled_beside_a_letterbox():
    picture = torch.full((1, 3, 90, 100), 0.6)
    picture[:, :, :11] = 0
    damaged, lost = picture.clone(), torch.zeros(1, 1, 90, 100)
    for top, left, side in [(16, 8, 8), (48, 48, 32), (88, 96, 8)]:
        damaged[:, :, top : top + side, left : left + side] = 0
        lost[:, :, top : top + side, left : left + side] = 1
    holes = fill_holes(damaged, lost)
    assert torch.equal(ceiling(holes.picture).sign(), (picture[:, :1] > 0).float())
    torch.testing.assert_close(holes.picture[:, :, 40:], picture[:, :, 40:], atol=0.02, rtol=0)
