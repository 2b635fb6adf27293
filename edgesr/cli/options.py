"""Options that several of the workstation's commands share."""

import typer

from edgesr.runtime.common.errors import EdgesrError

SIZE = typer.Option(
    None, "--size", metavar="WxH", help="The input size. Default: 320x180; for a codec 768x512."
)
CHANNEL = typer.Option(None, "--channel", metavar="PRESET", help="clean, mild, moderate or severe.")
LOSS = typer.Option(0.0, "--loss", min=0, max=0.99, help="The share of symbol packets erased.")


SEED = typer.Option(0, "--seed", min=0, max=2**32)
SET = typer.Option(
    [], "--set", metavar="KEY=VALUE", help="Override the recipe, as in data.batch=8."
)


def decibels(text: str) -> float:
    try:
        if -100 <= float(text) <= 200:
            return float(text)
    except ValueError:
        pass
    raise EdgesrError(f"--snr: {text!r} is not a number of dB from -100 to 200.")
