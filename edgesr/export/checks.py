"""The numerical checks of every export: ONNX Runtime against torch, and FP16 against FP32."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import torch

from edgesr.channels.config import PRESETS, SymbolLink
from edgesr.channels.dice import Dice
from edgesr.channels.picture import DCDM
from edgesr.channels.reduce import reduce_bicubic
from edgesr.channels.symbol import to_complex, to_real, transmit
from edgesr.evaluation.damage import to_tensor
from edgesr.evaluation.samples import TESTING, sample_photos
from edgesr.export.graphs import open_session
from edgesr.export.half import HalfRunner
from edgesr.export.tracing import sides_of
from edgesr.networks.widths import Network
from edgesr.runtime.errors import EdgesrError
from edgesr.runtime.pictures import read_bgr

MAX_DISAGREEMENT = 2e-3
"""Between ONNX Runtime and torch, in any one value: half a grey level."""
MAX_FP16_COST_DB = 0.05
FLAT_FRAME_DB = 35.0
"""A made-up frame has no meaningful PSNR, so FP16's error is added to a picture this good."""
SYMBOL_LINK = SymbolLink(snr_db=(19, 19))


class Checked(NamedTuple):
    disagreement: float
    fp16_cost_db: float
    references: dict[str, dict[str, np.ndarray]]
    """Each graph's input and output on a photo, as float16."""


def _frames(
    scale: int, width: int, height: int
) -> Iterator[tuple[str, torch.Tensor, torch.Tensor | None]]:
    """Name, input and ground truth."""
    for path, preset in zip(sample_photos(TESTING), ("moderate", "clean"), strict=True):
        photo, rows, columns = read_bgr(path), height * scale, width * scale
        grown = cv2.copyMakeBorder(photo, 0, rows, 0, columns, cv2.BORDER_REFLECT)
        truth = to_tensor(grown[:rows, :columns])
        small = DCDM(PRESETS[preset])(reduce_bicubic(truth, scale), Dice(0)) if scale > 1 else truth
        yield f"the {path.stem} photo", small, truth
    yield "a black frame", torch.zeros(1, 3, height, width), None
    yield "a white frame", torch.ones(1, 3, height, width), None
    yield "a noise frame", (Dice(0).uniform(1, 3, height, width) * 255).round() / 255, None


def _over_the_air(symbols: np.ndarray) -> np.ndarray:
    return to_real(transmit(to_complex(torch.from_numpy(symbols)), SYMBOL_LINK, Dice(0))).numpy()


def _cost_db(half: np.ndarray, full: np.ndarray, truth: torch.Tensor | None) -> float:
    def error(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.square(a - b).mean())

    if truth is None:
        return float(10 * np.log10(1 + error(half, full) * 10 ** (FLAT_FRAME_DB / 10)))
    rounding = 255**-2 / 12  # of the 8-bit output, which both go through
    return float(
        10
        * np.log10(
            (error(half, truth.numpy()) + rounding) / (error(full, truth.numpy()) + rounding)
        )
    )


@torch.no_grad()
def check_numbers(
    network: Network,
    graphs: dict[str, onnx.ModelProto],
    twins: dict[str, onnx.ModelProto],
    size: tuple[int, int],
) -> Checked:
    sessions = {name: open_session(graph) for name, graph in graphs.items()}
    runners = {name: HalfRunner(twin) for name, twin in twins.items()}
    disagreement, worst_db = 0.0, 0.0
    references: dict[str, dict[str, np.ndarray]] = {}
    for frame, picture, truth in _frames(network.scale, *size):
        # FP16 inputs, so that the stored references are exact.
        full = half = picture.half().float().numpy()
        for name, side in sides_of(network).items():
            if name == "decoder":
                full, half = (
                    _over_the_air(full).astype(np.float16).astype(np.float32),
                    _over_the_air(half),
                )
            source, port = full, graphs[name].graph.input[0].name
            (full,) = sessions[name].run(None, {port: source})
            half, overflow = runners[name](half)
            if overflow:
                raise EdgesrError(
                    f"In FP16, {overflow} of the {name} overflows on {frame}. Train again with "
                    "optimizer.weight_decay or a lower learning rate."
                )
            expected = side(torch.from_numpy(source)).numpy()[
                :, :, : full.shape[2], : full.shape[3]
            ]
            gap = float(np.abs(full - expected).max() / max(np.abs(expected).max(), 1))
            if not gap <= MAX_DISAGREEMENT:
                raise EdgesrError(
                    f"ONNX Runtime and torch differ by {gap:.2g} in the {name} on {frame}; "
                    f"{MAX_DISAGREEMENT} is allowed. Install the versions in requirements.txt."
                )
            disagreement = max(disagreement, gap)
            references.setdefault(
                name, {"input": source.astype(np.float16), "output": full.astype(np.float16)}
            )
        cost_db = _cost_db(half, full, truth)
        if not cost_db <= MAX_FP16_COST_DB:
            raise EdgesrError(
                f"FP16 costs {cost_db:.2f} dB on {frame}; {MAX_FP16_COST_DB} is allowed. Train "
                "again with optimizer.weight_decay or a lower learning rate."
            )
        worst_db = max(worst_db, cost_db)
    return Checked(disagreement, worst_db, references)
