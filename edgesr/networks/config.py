"""What a recipe or a model file says about a network before pruning."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

HEADS = 4
Width = Annotated[int, Field(ge=4, le=1024)]
Blocks = Annotated[list[Width], Field(max_length=64)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Stage(Strict):
    """One level of a U-shaped trunk; each has twice the stride of the one before."""

    width: Width
    down: Blocks = []
    """Inner width of each block on the way down."""
    up: Blocks = []
    """Inner width of each block on the way back up."""


class CASRConfig(Strict):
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


class CBJSCCConfig(Strict):
    family: Literal["cbjscc"] = "cbjscc"
    ratio_96ths: int = Field(default=16, ge=4, le=32, multiple_of=HEADS)
    """The paper's T: complex symbols per picture value, times 96."""
    width: Width | None = None
    """The paper's N. Gives the paper's layout."""
    stages: list[Stage] | None = Field(default=None, min_length=1, max_length=3)
    """Gives the edge layout instead, whose first stage has stride 8."""

    @model_validator(mode="after")
    def _one_layout(self) -> Self:
        if (self.width is None) == (self.stages is None):
            raise ValueError("give either width (the paper's layout) or stages (the edge one)")
        return self


NetworkConfig = Annotated[CASRConfig | CBJSCCConfig, Field(discriminator="family")]
