"""Taking out a radio's DC offset and I/Q imbalance, blindly.

What is sent has no mean, and its I and Q are uncorrelated and of equal power. Whatever departs
from that by more than chance is the radio's doing.
"""

import numpy as np

_CERTAINTY = 12  # chance passes it once in 160,000 times


def balanced(samples: np.ndarray) -> np.ndarray:
    """complex64 samples without their mean and mirror image. Zeros are losses, and stay zero."""
    power = float(np.vdot(samples, samples).real)
    total = complex(samples.sum())
    if abs(total) ** 2 > _CERTAINTY * power:
        arrived = samples != 0
        samples = samples - arrived * np.complex64(total / np.count_nonzero(arrived))
        power = float(np.vdot(samples, samples).real)
    squares = (samples * np.float32((power + 1e-36) ** -0.5)) ** 2
    skew = complex(squares.sum())
    if abs(skew) ** 2 > _CERTAINTY * float(np.vdot(squares, squares).real):
        image = skew / (1 + max(1 - abs(skew) ** 2, 0) ** 0.5)
        samples = samples - np.complex64(image) * samples.conj()
    return samples
