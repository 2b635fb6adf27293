"""The workstation's command line. Commands parse, call the library and print."""

import typer

from edgesr.cli import degrade, evaluate, export, info, training
from edgesr.export.locate import locate
from edgesr.runtime.commands import mount, run_app

app = typer.Typer(
    help="Image restoration and radio codecs, from a workstation to a Jetson.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"obj": locate},
)
for command in (training.pipeline, training.train, training.distill, training.prune):
    app.command()(command)
app.command()(export.export)
app.command("eval")(evaluate.evaluate)
app.command()(degrade.degrade)
app.command()(info.info)
mount(app)


def main() -> None:
    run_app(app)
