"""The workstation's command line. Commands parse, call the library and print."""

from functools import partial
from typing import Any

import typer

from edgesr.cli import degrade, evaluate, export, importing, info, training
from edgesr.runtime.commands import mount, run_app


def _locate(model: str, size: Any, for_timing: bool = False) -> Any:
    from edgesr.export.locate import locate  # which needs numpy, as --help does not

    return locate(model, size, for_timing)


app = typer.Typer(
    help="Image restoration and radio codecs, from a workstation to a Jetson.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"obj": _locate},
)
for command in (training.pipeline, training.train, training.distill, training.prune):
    app.command()(command)
app.command("import")(importing.import_model)
app.command()(export.export)
app.command("eval")(evaluate.evaluate)
app.command()(degrade.degrade)
app.command()(info.info)
mount(app)
for each in app.registered_commands:
    if getattr(each.callback, "__name__", "") == "bench":
        each.context_settings = {"obj": partial(_locate, for_timing=True)}


def main() -> None:
    run_app(app)
