"""A recipe's [network] table for a CASR-Net."""

from typing import Literal, Self

from pydantic import Field, model_validator

from edgesr.networks.config import HEADS, NetworkConfig, Stage, Width


class CASRConfig(NetworkConfig):
    family: Literal["casr"] = "casr"
    scale: Literal[2, 3, 4] = 4
    stages: list[Stage] = Field(min_length=1, max_length=5)
    """One stage is the paper's network; several make an edge one."""
    csfe_widths: tuple[Width, Width, Width] = (16, 32, 32)
    csfe_hidden: Width = 64
    """Width of the layer before the embedding."""
    attention_window: Literal[3, 5, 7] = 3
    """Side of the square of keys that each DSCA query sees."""
    tail_width: Width | None = None
    """Width of a last hidden 3x3 layer, if there is one."""
    plain_stages: int = Field(default=0, ge=0, le=4)
    """This many of the finest stages go without channel attention and modulation."""
    second_kernel: Literal[1, 3] = 3
    """Side of each block's second kernel. At 1, the same cost buys more blocks."""
    views: Literal[1, 2, 4] = 1
    """The output is the mean over this many mirror images. Training uses the first alone."""
    attention_width: Width | None = Field(default=None, multiple_of=HEADS)
    """Of DSCA. Default: half of the coarsest stage's width."""
    fill: Literal["pyramid", "kernel"] = "pyramid"
    """How lost pixels are first filled. One wide kernel takes a third of the layers."""
    input_stride: Literal[1, 2] = 1
    """At 2 the first stage works at half the input's size, so x2 costs what x4 does."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.views > 1 and self.input_stride > 1:
            raise ValueError("views above 1 need an input_stride of 1")
        return self
