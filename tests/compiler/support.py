"""Functions to make small kernels of. A second kernel of the same function stands for that of a later process."""

import numpy as np

from adapter.compiler.record import Floats

X = np.arange(4, dtype=np.float32)


def total(x: Floats, start: int) -> float:
    result = 0.0
    for at in range(start, len(x)):
        result += x[at]
    return result


def product(pair: tuple[int, int], negated: bool, scale: float) -> float:
    return (-scale if negated else scale) * pair[0] * pair[1]


def was_compiled(kernel):
    return bool(kernel.stats.cache_misses)
