"""CBJSCC: pictures to radio symbols and back, with neither side told the SNR.

Pictures are [batch, 3, H, W] RGB in 0..1. Symbols are [batch, C, H/stride, W/stride], rounded
up: channels 2k and 2k+1 are the I and Q of one complex symbol.
"""

from torch import Tensor, nn

from edgesr.networks.cbjscc.blocks import IRAB, MixBlock, PowerNorm
from edgesr.networks.cbjscc.config import CBJSCCConfig
from edgesr.networks.cbjscc.edge import BLOCK, PILOT, EdgeDecoder, EdgeEncoder, channel_order
from edgesr.networks.config import NetworkConfig
from edgesr.networks.layers import conv, pad_to_multiple
from edgesr.networks.registry import CodecNetwork, Network, register
from edgesr.networks.widths import build_network, widths_of
from edgesr.runtime.bundle import least_channels


class PaperEncoder(nn.Module):
    def __init__(self, n: int, t: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            conv(3, n, 5, stride=2),
            *(IRAB(n, 2 * n) for _ in range(2)),
            conv(n, n, 5, stride=2),
            *(IRAB(n, 4 * n) for _ in range(2)),
        )
        self.narrow = IRAB(n, t, t)
        self.mix = MixBlock(t)
        self.power = PowerNorm()

    def forward(self, picture: Tensor) -> Tensor:
        return self.power(self.mix(self.narrow(self.layers(picture - 0.5))))

    def fixed_layers(self) -> list[nn.Module]:
        return [self.narrow.out]


class PaperDecoder(nn.Module):
    def __init__(self, n: int, t: int) -> None:
        super().__init__()
        self.mix = MixBlock(t)
        self.widen = IRAB(t, 4 * n, n)
        self.layers = nn.Sequential(
            *(IRAB(n, 4 * n) for _ in range(2)),
            nn.ConvTranspose2d(n, n, 5, 2, 2, 1),
            *(IRAB(n, 2 * n) for _ in range(2)),
        )
        self.out = nn.ConvTranspose2d(n, 3, 5, 2, 2, 1)

    def forward(self, symbols: Tensor) -> Tensor:
        return self.out(self.layers(self.widen(self.mix(symbols)))) + 0.5

    def fixed_layers(self) -> list[nn.Module]:
        return [self.widen.narrow, self.out]


@register
class CBJSCC(CodecNetwork):
    config_type = CBJSCCConfig
    fp32_scopes = ("gdn_in", "gdn_out", "power")  # they square their inputs

    def __init__(self, config: CBJSCCConfig) -> None:
        super().__init__(config)
        self.stride = BLOCK if config.stages else 4
        self.symbol_channels = config.ratio_96ths * self.stride**2 // 16
        self.pilot = bool(config.stages)
        self.ordered = config.ordered
        # With fewer channels, the lowest ratio's plainest cells could not hold means and pilot.
        self.adaptive = config.adaptive and config.ordered and config.ratio_96ths >= 16
        self.encoder: PaperEncoder | EdgeEncoder
        self.decoder: PaperDecoder | EdgeDecoder
        if config.stages:
            pilot = least_channels(self.symbol_channels, self.ordered, self.adaptive) - 1
            # An adaptive codec's flat parts send so few channels that the means must come first.
            self.encoder = EdgeEncoder(config.stages, self.symbol_channels, pilot, self.adaptive)
            self.decoder = EdgeDecoder(config.stages, self.symbol_channels, pilot, self.adaptive)
        else:
            assert config.width is not None
            self.encoder = PaperEncoder(config.width, self.symbol_channels)
            self.decoder = PaperDecoder(config.width, self.symbol_channels)

    def encode(self, picture: Tensor) -> Tensor:
        return self.encoder(pad_to_multiple(picture, self.stride))

    def decode(self, symbols: Tensor) -> Tensor:
        return self.decoder(symbols)

    def forward(self, picture: Tensor) -> Tensor:
        """Through a perfect channel."""
        decoded = self.decode(self.encode(picture))
        return decoded[:, :, : picture.shape[2], : picture.shape[3]].clamp(0, 1)

    def fixed_layers(self) -> list[nn.Module]:
        return [*self.encoder.fixed_layers(), *self.decoder.fixed_layers()]

    def adapted(self, config: NetworkConfig) -> Network | None:
        """`ordered` and `adaptive` may differ, which moves the pilot and the means."""
        if not isinstance(config, CBJSCCConfig) or config == self.config:
            return super().adapted(config)
        free = {"ordered", "adaptive"}
        if self.config.model_dump(exclude=free) != config.model_dump(exclude=free):
            return None
        result = build_network(config, widths_of(self))
        result.load_state_dict(self.state_dict())
        assert isinstance(result, CBJSCC)
        encoder, decoder = result.encoder, result.decoder
        assert isinstance(encoder, EdgeEncoder) and isinstance(decoder, EdgeDecoder)
        assert isinstance(self.decoder, EdgeDecoder)
        decoder.expect_pilot(self.decoder.pilot, -PILOT)
        for half in encoder, decoder:
            half.reorder(channel_order(self.adaptive).argsort()[channel_order(result.adaptive)])
        decoder.expect_pilot(decoder.pilot, PILOT)
        return result
