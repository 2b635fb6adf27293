"""Text, codes, charts and dark shapes, drawn by code. Photos have few hard edges or flat blacks."""

import string

import cv2
import numpy as np

type Colour = tuple[int, ...]

LETTERS = list(string.ascii_letters + string.digits + "      .:-")


def draw_graphics(photo: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """A uint8 HxWx3 picture: graphics over `photo`, or over a plain ground.

    Half of them are drawn on the grid of the picture that is `scale` times smaller, as a screen
    or an overlay would give them.
    """
    unit = scale if rng.random() < 0.5 else 1
    ink = _colour(rng, dark=rng.random() < 0.7)
    ground = _colour(rng, dark=sum(ink) > 384)
    canvas = photo.copy() if rng.random() < 0.35 else np.full_like(photo, ground)
    kinds = _text, _code, _chart, _shapes
    for kind in rng.choice(len(kinds), rng.integers(1, 3)):
        kinds[kind](canvas, ink, unit, rng)
    return canvas


def _colour(rng: np.random.Generator, dark: bool) -> Colour:
    if rng.random() < 0.25:
        return tuple(rng.integers(0, 256, 3).tolist())
    level = int(rng.choice([0, rng.integers(12), rng.integers(90)]))
    return (level if dark else 255 - level,) * 3


def _text(canvas: np.ndarray, ink: Colour, unit: int, rng: np.random.Generator) -> None:
    size, font = rng.uniform(0.8, 4), int(rng.integers(5))
    weight = int(rng.uniform(2, 2 + 4 * size))
    for y in range(int(rng.integers(10, 60)), len(canvas) + 30, int(36 * size)):
        line = "".join(rng.choice(LETTERS, 24))
        cv2.putText(
            canvas, line, (int(rng.integers(-40, 20)), y), font, size, ink, weight, cv2.LINE_AA
        )


def _code(canvas: np.ndarray, ink: Colour, unit: int, rng: np.random.Generator) -> None:
    """A matrix code, a bar code or a chessboard."""
    module, (height, width) = int(rng.integers(6, 68)) // unit * unit, canvas.shape[:2]
    rows, columns = np.indices((height // module + 2, width // module + 2))
    bits = rng.random(rows.shape) < 0.5
    bits = [bits, bits, bits[0, columns], (rows + columns) % 2 == 0][rng.integers(4)]
    top, left = rng.integers(0, module, 2) // unit * unit
    mask = bits.repeat(module, 0).repeat(module, 1)[top:, left:][:height, :width]
    canvas[mask] = ink


def _chart(canvas: np.ndarray, ink: Colour, unit: int, rng: np.random.Generator) -> None:
    side, step = len(canvas), int(rng.integers(24, 80)) // unit * unit
    for place in range(0, side, step):
        canvas[place : place + max(unit, 2)] = canvas[:, place : place + max(unit, 2)] = ink
    for _ in range(rng.integers(1, 4)):
        points = np.stack([np.linspace(0, side, 7), rng.uniform(0, side, 7)], 1).astype(np.int32)
        weight = int(rng.integers(2, 9))
        cv2.polylines(canvas, [points], False, _colour(rng, True), weight, cv2.LINE_AA)


def _shapes(canvas: np.ndarray, ink: Colour, unit: int, rng: np.random.Generator) -> None:
    side = len(canvas)
    for _ in range(rng.integers(2, 7)):
        x, y, across, down = (
            rng.integers(4, [side, side, side // 2, side // 2]) // unit * unit
        ).tolist()
        if rng.random() < 0.7:
            canvas[max(y - down, 0) : y + down, max(x - across, 0) : x] = ink
        else:
            cv2.ellipse(canvas, (x, y), (across // 2, down // 2), x, 0, 360, ink, -1, cv2.LINE_AA)
