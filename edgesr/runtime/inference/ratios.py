"""A codec's ratios: its complex symbols over a picture's colour values, three to a pixel."""

import math
from contextlib import suppress
from fractions import Fraction
from typing import List, Union

from ..bundle import MOST_HALVINGS, Bundle
from ..common.errors import EdgesrError

Ratio = Union[str, float, Fraction, None]
"""Such as "1/24" or 1 / 24. None is the highest that the codec has."""


def ratios_of(bundle: Bundle) -> List[Fraction]:
    """Those that it can send, each half the one before."""
    highest = Fraction(bundle.symbol_channels or 0, 6 * bundle.stride**2)
    return [highest / 2**count for count in range(1 + MOST_HALVINGS * bundle.ordered)]


def halvings_for(bundle: Bundle, ratio: Ratio, what: str = "--ratio") -> int:
    """Which of the codec's ratios this is. `what` names the option or file that it came from."""
    if ratio is None:
        return 0
    ratios, (over, is_fraction, under) = ratios_of(bundle), str(ratio).partition("/")
    with suppress(ValueError, ZeroDivisionError):
        value = float(over) / float(under if is_fraction else 1)
        for halvings, choice in enumerate(ratios):
            if math.isclose(value, choice, rel_tol=0.01):
                return halvings
    if bundle.ordered:
        choices = f"Its ratios are {', '.join(map(str, ratios))}."
    else:
        choices = f"Its one ratio is {ratios[0]}; a codec trained with network.ordered has four."
    raise EdgesrError(f"{what}: {bundle.name} has no ratio {str(ratio)!r:.40}. {choices}")
