"""Reading a recipe from TOML, and checking it before work begins."""

import difflib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from edgesr.catalog import find_recipe
from edgesr.networks.registry import NETWORKS
from edgesr.runtime.common.errors import EdgesrError
from edgesr.tasks import TASKS
from edgesr.tasks.recipe import Recipe


def load_recipe(name: str | Path, settings: list[str] | None = None) -> Recipe:
    """Read a shipped recipe or a TOML file. `settings` are lines such as "data.batch=8"."""
    path = find_recipe(name)
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise EdgesrError(f"{path} is not a TOML file saved as UTF-8: {error}") from error
    recipe = parse_recipe(table, str(name), settings)
    _refuse_unused(recipe, table, str(name))
    return recipe


def parse_recipe(table: dict[str, Any], source: str, settings: list[str] | None = None) -> Recipe:
    """`table` may be one that a model stores, which has every key of every task."""
    changes: dict[str, Any] = {}
    for setting in settings or []:
        try:
            changes = _merged(changes, tomllib.loads(setting))
        except ValueError as error:
            raise EdgesrError(
                f"--set {setting} is not a line of TOML, such as data.batch=8 or "
                f"""'optimizer.kind="adam"': {error}"""
            ) from error
    try:
        recipe = Recipe.model_validate(_merged(table, changes))
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise EdgesrError(f"Recipe {source}: {_explain(problems[0])}") from error
    if problem := TASKS[NETWORKS[recipe.network.family].task].recipe_problem(recipe):
        raise EdgesrError(f"Recipe {source}: {problem}.")
    _refuse_unused(recipe, changes, source)
    return recipe


def _refuse_unused(recipe: Recipe, table: dict[str, Any], source: str) -> None:
    """A key that is set to 0 asks for nothing, so it may stay."""
    family = recipe.network.family
    unused = []
    for key in TASKS[NETWORKS[family].task].unused_keys:
        head, _, leaf = key.partition(".")
        if table.get(head, {}).get(leaf) if leaf else head in table:
            unused.append(key)
    if unused:
        raise EdgesrError(
            f"Recipe {source}: a {family} network has no use for {' or '.join(unused)}. "
            "Remove what does not apply."
        )


def _merged(table: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(table)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(table.get(key), dict)
        result[key] = _merged(table[key], value) if nested else value
    return result


def _explain(problem: Any) -> str:
    parts = [str(part) for part in problem["loc"]]
    key = ".".join(parts)
    if problem["type"] == "extra_forbidden":
        tables: list[tuple[Any, str]] = [
            (Recipe, ""),
            *((each.config_type, "network.") for each in NETWORKS.values()),
        ]
        schemas = [(table.model_json_schema(), prefix) for table, prefix in tables]
        known = sorted({k for s, prefix in schemas for k in _keys(s, s.get("$defs", {}), prefix)})
        typed = ".".join(part for part in parts if not part.isdigit())
        moved = [name for name in known if name.endswith(f".{parts[-1]}")]
        nearest = difflib.get_close_matches(typed, moved or known, 1, cutoff=0)[0]
        return f"unknown key {key}. Did you mean {nearest}?"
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
