"""A recipe's [network] table for a CASR-Net."""

from typing import Literal

from pydantic import Field

from edgesr.networks.config import NetworkConfig, Stage, Width


class CASRConfig(NetworkConfig):
    family: Literal["casr"] = "casr"
    scale: Literal[2, 3, 4] = 4
    stages: list[Stage] = Field(min_length=1, max_length=5)
    """One stage is the paper's network; several make an edge one."""
    csfe_widths: tuple[Width, Width, Width] = (16, 32, 32)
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
