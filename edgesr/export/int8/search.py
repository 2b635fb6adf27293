"""`export --int8`: calibrating, choosing the layers that can bear INT8, and checking the result."""

import bisect
import logging
from collections.abc import Callable
from functools import cache
from itertools import batched
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from tqdm import tqdm

from edgesr.evaluation.samples import TESTING, TRAINING, sample_photos
from edgesr.export.frames import GOOD_PICTURE_DB, Chain, Frame, cost_db, flat_frames, photo_frames
from edgesr.export.graphs import macs_of, shapes_of
from edgesr.export.int8.cpu import for_cpus
from edgesr.export.int8.tensorrt import for_tensorrt
from edgesr.export.ranges import measure_ranges
from edgesr.runtime.bundle import CPU_INT8
from edgesr.runtime.common.errors import EdgesrError

log = logging.getLogger(__name__)

FORMS = {"INT8": for_tensorrt, CPU_INT8: for_cpus}
PHOTOS, CONDITIONS = 6, 4
"""The task takes its link's conditions in turn, so each photo is given to it this many times."""
MAX_MEAN_COST_DB = 0.1
"""Over the calibration photos, under each condition."""
MAX_COST_DB = 0.25
"""On a flat frame, and on each of two photos that the ranges were not measured on."""
MIN_SHARE = 0.25
"""Of the MACs. With less in INT8, converting to and fro takes what is gained."""
MIN_CHANNELS = 8
"""A layer with fewer inputs reads the picture itself: it gains little, and its errors show."""
MACS_A_VALUE = 100
"""What reading or writing one value is worth, when layers are weighed against each other."""

Layer = tuple[str, str]
"""The names of a graph and of a convolution in it."""


class Quantised(NamedTuple):
    models: dict[str, onnx.ModelProto]
    """By graph, for those that have any layer in INT8."""
    share: float
    """Of the MACs."""
    cost_db: float
    """The most on any checked frame."""


class _Trial(NamedTuple):
    """Frames with their FP32 results, and what their mean cost may be."""

    frames: list[Frame]
    results: list[np.ndarray]
    limit_db: float


def calibration_photos(paths: list[Path] | None) -> list[Path]:
    """A few, spread evenly over `paths`, or else over the built-in ones."""
    paths = paths or sample_photos(TRAINING[::-1])
    count = min(PHOTOS, len(paths))
    return [paths[index * len(paths) // count] for index in range(count)]


def quantise(
    chain: Chain, pinned: dict[str, list[str]], photos: list[Path]
) -> dict[str, Quantised]:
    """The graphs in each of FORMS. The nodes that are `pinned` to FP32 stay so."""
    log.info("Calibrating INT8 on %d photos.", len(photos))
    search = _Search(chain, pinned, photos)
    return {form: search.best(form) for form in FORMS}


class _Search:
    def __init__(self, chain: Chain, pinned: dict[str, list[str]], photos: list[Path]) -> None:
        self.chain, self.exact = chain, chain.runner()
        repeated = [path for path in photos for _ in range(CONDITIONS)]
        frames, flat = photo_frames(chain, repeated, centred=True), flat_frames(chain.size)
        feeds = [chain.feeds(frame, self.exact) for frame in frames + flat]
        self.ranges = {
            name: measure_ranges(graph.model, (each[name] for each in feeds))
            for name, graph in chain.graphs.items()
        }
        conditions = zip(*batched(frames, CONDITIONS), strict=True)
        self.trials = [self._trial(list(each), MAX_MEAN_COST_DB) for each in conditions]
        unseen = photo_frames(chain, sample_photos(TESTING)) + flat
        self.checks = [self._trial([frame], MAX_COST_DB) for frame in unseen]
        self.trials += self.checks
        self.macs: dict[Layer, int] = {}
        self.worth: dict[Layer, int] = {}
        for name, graph in chain.graphs.items():
            self._weigh(name, graph.model, pinned[name])
        self._ranking: list[Layer] = []

    def _trial(self, frames: list[Frame], limit_db: float) -> _Trial:
        return _Trial(frames, [self.chain.result(f, self.exact) for f in frames], limit_db)

    def _weigh(self, name: str, model: onnx.ModelProto, pinned: list[str]) -> None:
        """Note each layer's MACs, and what INT8 is worth for those that can take it."""
        shapes, constants = shapes_of(model), {tensor.name for tensor in model.graph.initializer}
        for node in model.graph.node:
            self.macs[name, node.name] = macs = macs_of(node, shapes)
            if node.op_type != "Conv" or node.name in pinned or set(node.input[1:]) - constants:
                continue
            source, result = shapes[node.input[0]], shapes[node.output[0]]
            if len(source) == 4 and source[1] >= MIN_CHANNELS and prod(result[2:]) > 1:
                self.worth[name, node.name] = macs + MACS_A_VALUE * (prod(source) + prod(result))

    def _models(self, form: str, layers: list[Layer]) -> dict[str, onnx.ModelProto]:
        chosen = {name: {node for graph, node in layers if graph == name} for name, _ in layers}
        return {
            name: FORMS[form](self.chain.graphs[name].model, nodes, self.ranges[name])
            for name, nodes in chosen.items()
        }

    def _costs(self, form: str, layers: list[Layer]) -> Callable[[_Trial], float]:
        # TensorRT's form is computed as it is written. Fused, it would saturate on some CPUs.
        run = self.chain.runner(self._models(form, layers), optimise=form == CPU_INT8)

        def mean_cost_db(trial: _Trial) -> float:
            pairs = zip(trial.frames, trial.results, strict=True)
            costs = [
                cost_db(self.chain.result(f, run), exact, f.target, GOOD_PICTURE_DB)
                for f, exact in pairs
            ]
            return float(np.nan_to_num(np.mean(costs), nan=np.inf))

        return mean_cost_db

    def _rank(self, trial: _Trial) -> list[Layer]:
        """The most sensitive layers first: by the error that each adds alone, for its worth."""
        harm = {}
        for layer, worth in tqdm(self.worth.items(), unit="layer", leave=False, disable=None):
            run = self.chain.runner(self._models(CPU_INT8, [layer]))
            pairs = zip(trial.frames[:2], trial.results, strict=False)
            harm[layer] = (
                sum(np.square(self.chain.result(f, run) - x).mean() for f, x in pairs) / worth
            )
        return sorted(harm, key=harm.__getitem__, reverse=True)

    def _choose(self, form: str) -> list[Layer]:
        """All layers but the fewest sensitive ones that must stay float."""
        cost = self._costs(form, list(self.worth))
        excess = [cost(trial) / trial.limit_db for trial in self.trials]
        if max(excess) <= 1:
            return list(self.worth)
        hardest_first = [self.trials[index] for index in np.argsort(excess)[::-1]]
        self._ranking = ranking = self._ranking or self._rank(hardest_first[0])

        @cache
        def passes(left_out: int) -> bool:
            cost = self._costs(form, ranking[left_out:])
            return all(cost(trial) <= trial.limit_db for trial in hardest_first)

        return ranking[bisect.bisect_left(range(len(ranking)), True, lo=1, key=passes) :]

    def best(self, form: str) -> Quantised:
        layers = self._choose(form)
        share = sum(self.macs[layer] for layer in layers) / max(sum(self.macs.values()), 1)
        if share < MIN_SHARE:
            raise EdgesrError(
                f"The picture suffers in INT8: only {share:.0%} of this model's work can take it "
                f"at a cost of {MAX_MEAN_COST_DB} dB, and under {MIN_SHARE:.0%} it would gain "
                "nothing. Give more varied photos as --data, or export without --int8."
            )
        worst_db = max(0.0, *map(self._costs(form, layers), self.checks))
        return Quantised(self._models(form, layers), share, worst_db)
