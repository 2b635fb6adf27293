"""A recipe's [network] table for a CBJSCC codec."""

from typing import Literal, Self

from pydantic import Field, model_validator

from edgesr.networks.config import HEADS, NetworkConfig, Stage, Width


class CBJSCCConfig(NetworkConfig):
    family: Literal["cbjscc"] = "cbjscc"
    ratio_96ths: int = Field(default=16, ge=4, le=32, multiple_of=HEADS)
    """The paper's T: complex symbols per picture value, times 96."""
    width: Width | None = None
    """The paper's N. Gives the paper's layout."""
    stages: list[Stage] | None = Field(default=None, min_length=1, max_length=3)
    """Gives the edge layout instead, whose first stage has stride 8."""
    ordered: bool = False
    """Whether symbols come in order of importance, so that the first half, quarter or eighth do."""
    adaptive: bool = False
    """Whether those lower ratios give more symbols to the parts of a picture with more detail."""

    @model_validator(mode="after")
    def _one_layout(self) -> Self:
        if (self.width is None) == (self.stages is None):
            raise ValueError("give either width (the paper's layout) or stages (the edge one)")
        if self.ordered and not self.stages:
            raise ValueError("ordered is for the edge layout, which has stages")
        return self
