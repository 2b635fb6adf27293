"""Descriptions of links. A (low, high) range is drawn from uniformly, once a picture."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if not bounds[0] <= bounds[1]:
        raise ValueError("must be a number, or two with the low end first")
    return bounds


def _shares(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] < 0 or bounds[1] >= 1:
        raise ValueError("must be a share from 0 to below 1, such as 0.05 for 5%")
    return bounds


def _crfs(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] < 1 or bounds[1] > 51:
        raise ValueError("must be from 1 to 51")
    return bounds


Range = Annotated[
    tuple[float, float],
    BeforeValidator(lambda value: (value, value) if isinstance(value, int | float) else value),
    AfterValidator(_ordered),
]
ShareRange = Annotated[Range, AfterValidator(_shares)]
Share = Annotated[float, Field(ge=0, le=1)]
Fading = Literal["none", "rayleigh", "rayleigh-blind"]


class _Link(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class PictureLink(_Link):
    k_db: Range | None = None
    """Rician K factor; -inf is Rayleigh, and None no fading."""
    snr_db: Range | None = None
    loss: ShareRange = (0.0, 0.0)
    """Probability that a block is lost."""
    blocks: list[Literal[8, 16]] = Field(default=[8, 16], min_length=1)
    clean_share: Share = 0.0
    """Pictures that pass untouched."""
    skip_share: Share = 0.0
    """Of the rest, those spared each kind of damage, drawn for each kind."""
    h264_share: Share = 0.0
    """Pictures that go through a real H.264 encoder and decoder first."""
    h264_crf: Annotated[Range, AfterValidator(_crfs)] = (20.0, 34.0)
    """x264's constant rate factor. Each 6 more halve the bit rate."""
    h264_loss: ShareRange = (0.0, 0.1)
    """Packets lost and concealed, in half of those batches."""
    learnable: bool = False
    """Whether the channel learns in stage two."""


class SymbolLink(_Link):
    snr_db: Range = (-5.0, 20.0)
    """Mean symbol power over complex noise variance, before fading."""
    fading: Fading = "none"
    """One gain a picture: equalised from pilots, or left in as in the paper's eq. 8."""
    loss: ShareRange = (0.0, 0.0)
    """Probability that a packet is erased."""
    lossless_share: Share = 0.0
    """Pictures that lose no packet."""
    lower_ratio_share: Share = 0.5
    """Pictures that an ordered codec trains on with only part of its symbols."""


def _preset(k_db: float, snr_db: float, loss: float, block: Literal[8, 16]) -> PictureLink:
    return PictureLink(
        k_db=(k_db, k_db), snr_db=(snr_db, snr_db), loss=(loss, loss), blocks=[block]
    )


PRESETS = {
    "clean": PictureLink(),
    "mild": _preset(20, 30, 0.01, 8),
    "moderate": _preset(15, 20, 0.05, 8),
    "severe": _preset(10, 10, 0.10, 16),
}
