"""Orthogonal matching pursuit of many signals over one dictionary."""

import numpy as np

from ...arrays import Array, for_kernel
from ...kernels.pursuit import Pursuit, encode
from ...kernels.threads import in_parallel, thread_count
from .. import tuning


def pursue_each(gram: Array, correlations: Array, count: int) -> Array:
    """Codes with at most `count` non-zeros a row, from the atoms' products with each other and with each signal.

    Each step takes the most correlated normalised atom. `correlations` and the codes are signals x atoms.
    """
    gram, correlations = for_kernel(gram), for_kernel(correlations)
    codes, lengths, count = np.zeros(correlations.shape), gram.diagonal().copy(), min(int(count), len(gram))
    if count < 1:
        return codes
    work = len(gram) * count * (count + 8) / 2
    threads = thread_count(work * len(codes))
    share = max(1, min(-(-len(codes) // threads), int(tuning.STEP_WORK / work)))
    spans = [slice(first, first + share) for first in range(0, len(codes), share)]
    for first in range(0, len(spans), threads):
        calls = [
            (Pursuit.start(np.empty(len(gram)), lengths, count), gram, correlations[span], codes[span])
            for span in spans[first : first + threads]
        ]
        in_parallel(encode, calls)
    return codes
