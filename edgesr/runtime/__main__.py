"""The device's command line: what `python3 edgesr.pyz` runs."""

import typer

from .commands import mount, run_app


def main() -> None:
    app = typer.Typer(
        help="Build, time and run an edgesr bundle on this machine.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    mount(app)
    run_app(app, "edgesr.pyz")


if __name__ == "__main__":
    main()
