"""What a recipe holds: a network, and how to train it."""

from typing import Annotated, Literal

from pydantic import Field

from edgesr.channels.config import PictureLink, Share, SymbolLink
from edgesr.networks.config import Strict
from edgesr.networks.registry import AnyNetworkConfig

Weight = Annotated[float, Field(ge=0)]


class Data(Strict):
    crop: int = Field(default=192, ge=24, le=2048)
    """Side of the full-size crops, in pixels."""
    batch: int = Field(default=16, ge=1, le=4096)
    """Crops a step, for each process."""
    zooms: list[Annotated[float, Field(ge=0.1, le=1)]] = Field(default=[1.0], min_length=1)
    """Each photo is also used reduced by these factors."""
    texture_bias: float = Field(default=0.0, ge=0, le=4)
    """A crop's chance grows with its fine detail to this power."""
    recolour_share: Share = 0.0
    dark_share: Share = 0.0
    """Crops turned into night scenes or given letterbox bars."""
    camera_share: Share = 0.0
    """Low-resolution pictures made as cameras make them: aliased, JPEG-compressed or both."""
    graphics_share: Share = 0.0
    """Crops with text, codes, charts and dark shapes drawn over them or in their place."""
    memory_mb: int = Field(default=2048, ge=1)
    """Decoded photos held at once. A larger folder takes turns."""
    turn_steps: int = Field(default=500, ge=1)
    workers: int = Field(default=0, ge=0, le=64)
    """Processes that make batches ahead on the host, so that a GPU need not wait for them."""


class Loss(Strict):
    pixel: Literal["charbonnier", "log-mse"] = "charbonnier"
    chroma: Weight = 1.0
    """Weight of colour errors against brightness errors in log-mse."""
    edge: Weight = 0.1
    consistency: Weight = 0.5
    perceptual: Weight = 0.3
    vgg_weights: str = "timm/vgg19.tv_in1k"
    """A Hugging Face model or a .safetensors file."""


class Distill(Strict):
    alpha: Weight = 0.6
    beta: Weight = 0.4
    truth: Weight = 0.0
    """Weight of the squared error against the ground truth."""


class Optimizer(Strict):
    kind: Literal["adam", "lion", "soap"] = "adam"
    learning_rate: float = Field(default=1e-4, gt=0)
    fine_tune_share: float = Field(default=0.3, gt=0)
    """Share of the learning rate that `prune` fine-tunes with."""
    weight_decay: Weight = 0.0
    clip_norm: float = Field(default=1.0, gt=0)


class Schedule(Strict):
    steps: int = Field(default=10_000, ge=1)
    decay: Literal["cosine", "linear", "exponential"] = "cosine"
    warmup_steps: int = Field(default=0, ge=0)
    stage_two: Share = 0.25
    """How far into the run the consistency loss starts and the channel may learn."""
    average: float = Field(default=0.999, ge=0, lt=1)
    """Decay of the running average of the weights, which is what is validated and saved."""
    validate_every: int = Field(default=1000, ge=1)
    patience: int | None = Field(default=None, ge=1)
    """Stop after this many validations without a new best."""
    mixed_precision: bool = True
    compile: bool = False
    """Use torch.compile: minutes to start, then faster steps."""


class Recipe(Strict):
    network: AnyNetworkConfig
    picture_link: PictureLink = PictureLink(k_db=(8, 30), snr_db=(8, 40), loss=(0, 0.15))
    symbol_link: SymbolLink = SymbolLink()
    data: Data = Data()
    loss: Loss = Loss()
    distill: Distill = Distill()
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = Schedule()
