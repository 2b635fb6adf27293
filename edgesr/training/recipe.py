"""Recipes: a network and how to train it, read from TOML and checked before work begins."""

import difflib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from edgesr.catalog import find_recipe
from edgesr.channels.config import PictureLink, Share, SymbolLink
from edgesr.networks.config import CASRConfig, NetworkConfig, Strict
from edgesr.runtime.errors import EdgesrError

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
    """Small pictures made as cameras make them: aliased, JPEG-compressed or both."""
    memory_mb: int = Field(default=2048, ge=1)
    """Decoded photos held at once. A larger folder takes turns."""
    turn_steps: int = Field(default=500, ge=1)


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
    network: NetworkConfig
    picture_link: PictureLink = PictureLink(k_db=(8, 30), snr_db=(8, 40), loss=(0, 0.15))
    symbol_link: SymbolLink = SymbolLink()
    data: Data = Data()
    loss: Loss = Loss()
    distill: Distill = Distill()
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = Schedule()

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        multiple = self.network.scale if isinstance(self.network, CASRConfig) else 8
        if self.data.crop % multiple:
            raise ValueError(f"data.crop must be a multiple of {multiple} for this network")
        # torch's compiler gets the gradient of edge padding wrong, and only these need it.
        padded_gradient = self.picture_link.learnable or not isinstance(self.network, CASRConfig)
        if self.schedule.compile and padded_gradient:
            raise ValueError("schedule.compile is for CASR-Net with a channel that does not learn")
        return self


def load_recipe(name: str | Path, settings: list[str] | None = None) -> Recipe:
    """Read a shipped recipe or a TOML file. `settings` are lines such as "data.batch=8"."""
    path = find_recipe(name)
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise EdgesrError(f"{path} is not a TOML file saved as UTF-8: {error}") from error
    return parse_recipe(table, str(name), settings)


def parse_recipe(table: dict[str, Any], source: str, settings: list[str] | None = None) -> Recipe:
    for setting in settings or []:
        try:
            table = _merged(table, tomllib.loads(setting))
        except ValueError as error:
            raise EdgesrError(
                f"--set {setting} is not a line of TOML, such as data.batch=8 or "
                f"""'optimizer.kind="adam"': {error}"""
            ) from error
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise EdgesrError(f"Recipe {source}: {_explain(problems[0])}") from error


def _merged(table: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(table)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(table.get(key), dict)
        result[key] = _merged(table[key], value) if nested else value
    return result


def _explain(problem: Any) -> str:
    parts = [str(part) for part in problem["loc"] if part not in ("casr", "cbjscc")]
    key = ".".join(parts)
    if problem["type"] == "extra_forbidden":
        schema = Recipe.model_json_schema()
        known = sorted(set(_keys(schema, schema["$defs"], "")))
        typed = ".".join(part for part in parts if not part.isdigit())
        moved = [name for name in known if name.endswith(f".{parts[-1]}")]
        nearest = difflib.get_close_matches(typed, moved or known, 1, cutoff=0)[0]
        return f"unknown key {key}. Did you mean {nearest}?"
    if problem["type"] == "union_tag_not_found":
        return 'network.family is missing. Set it to "casr" or "cbjscc".'
    got = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r})"
    return f"{key + ': ' if key else ''}{problem['msg'].removeprefix('Value error, ')}{got}."


def _keys(schema: dict[str, Any], definitions: dict[str, Any], prefix: str) -> Iterator[str]:
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    for name, child in schema.get("properties", {}).items():
        yield prefix + name
        yield from _keys(child, definitions, f"{prefix}{name}.")
    items = [schema["items"]] if "items" in schema else []
    for child in schema.get("anyOf", []) + schema.get("oneOf", []) + items:
        yield from _keys(child, definitions, prefix)
