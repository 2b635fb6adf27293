"""What a recipe or a model file says about a network before pruning."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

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


class NetworkConfig(Strict):
    """The base of each network's config, which gives `family` its name as the default."""

    family: str
