"""Convolutional codes of constraint length 7 on QPSK, for the few bits that the radio link sends.

A message is a Python integer, sent highest bit first and followed by MEMORY zeros.
"""

from typing import List, Sequence

import numpy as np

MEMORY = 6
_STATES = 2**MEMORY


class ConvolutionalCode:
    """Each generator taps a register of the last seven bits, the newest lowest."""

    def __init__(self, generators: Sequence[int], bits: int) -> None:
        self._steps = bits + MEMORY
        self.symbols = self._steps * len(generators) // 2
        parities = [[bin(r & g).count("1") % 2 for g in generators] for r in range(2 * _STATES)]
        self._signs = 1 - 2 * np.array(parities, np.float32)

    def encode(self, message: int) -> np.ndarray:
        """complex64 symbols of unit power. Bits go to I and Q in turn, 0 as positive."""
        message <<= MEMORY
        registers = [message >> shift & (2 * _STATES - 1) for shift in reversed(range(self._steps))]
        return (self._signs[registers] * np.float32(0.5**0.5)).ravel().view(np.complex64)

    def decode(self, words: np.ndarray) -> List[int]:
        """The likeliest message in each row of [n, symbols] noisy symbols."""
        paths = self._paths(words)
        return [_traced(paths[:, row]) for row in range(len(words))]

    def decode_best(self, words: np.ndarray) -> int:
        """The likeliest message in any row."""
        paths = self._paths(words)
        return _traced(paths[:, paths[-1, :, :, 0, 0].max(1).argmax()])

    def _paths(self, words: np.ndarray) -> np.ndarray:
        """Viterbi's scores: [step, row, oldest bit, the five bits in between, newest bit]."""
        rows, signs = len(words), self._signs.T
        soft = np.ascontiguousarray(words, np.complex64).view(np.float32)
        soft = soft.reshape(rows, self._steps, -1).swapaxes(0, 1).reshape(-1, len(signs))
        paths = (soft @ signs).reshape(self._steps, rows, 2, -1, 2)
        scores = np.full((rows, _STATES), -np.inf, np.float32)
        scores[:, 0] = 0
        before, after = scores.reshape(rows, 2, -1, 1), scores.reshape(rows, -1, 2)
        for step in paths:
            step += before
            np.maximum(step[:, 0], step[:, 1], out=after)
        return paths


def _traced(paths: np.ndarray) -> int:
    """The message along one row's best path, back from the state of all zeros."""
    oldest = (paths[:, 1] > paths[:, 0]).tobytes()
    state = message = 0
    for age, start in enumerate(range(len(oldest) - _STATES, -1, -_STATES)):
        message |= (state & 1) << age
        state = state >> 1 | oldest[start + state] << (MEMORY - 1)
    return message >> MEMORY
