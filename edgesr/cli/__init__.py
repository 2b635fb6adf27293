"""The workstation's command line. Commands parse, call the library and print."""

import typer

from edgesr.cli import inspection, training
from edgesr.export.cache import locate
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
app.command()(inspection.export)
app.command("eval")(inspection.evaluate)
app.command()(inspection.degrade)
app.command()(inspection.info)
mount(app)


def main() -> None:
    run_app(app)
