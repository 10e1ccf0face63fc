"""The scratch space that a search of the fitted tables needs."""

from typing import Any

from adapter.kernels.buckets import Fit
from adapter.kernels.codes import padded
from adapter.kernels.estimate import N_MEASURES
from adapter.kernels.frame import N_FACTS
from adapter.kernels.probe import MOST_SORTED
from adapter.kernels.query import Work
from adapter.kernels.scan import AGENDA, AHEAD
from adapter.kernels.select import SPARE
from adapter.kernels.shortlist import CAPACITY
from adapter.kernels.simd import LANES, LINE
from adapter.tables.arrays import zeros

LONGEST_ANSWER = 2048  # a larger `k` is searched exactly


def new_work(fit: Fit, most_rows: int) -> Work:
    """Scratch for tables of up to `most_rows`. Kernels write whole vectors, so most arrays have places to spare."""
    width, size = fit.frame.width, padded(fit.frame.size)
    waiting = [
        "candidate_bounds",
        "candidates",
        "finalist_bounds",
        "finalist_floors",
        "finalists",
        "batch",
        "batch_bounds",
        "rescored",
        "scores",
    ]
    shapes = {
        "spare": (3, size),
        "whole": (size,),
        "halves": (2, padded(fit.frame.size // 2)),
        "facts": (N_FACTS,),
        "own": (len(fit.forest.roots),),
        "keys": (2 * (MOST_SORTED + LANES),),
        "measures": (AGENDA + 1, N_MEASURES),
        "agenda": (3, AGENDA + AHEAD + 2 * LANES),
        **dict.fromkeys(["estimates", "bounds"], ((AGENDA + LANES) * LANES,)),
        "seen": (most_rows // 8 + 2 * LINE,),
        **dict.fromkeys(["point", "shifted"], (padded(width),)),
        **dict.fromkeys(["sums", "tables"], (4 * width,)),
        **dict.fromkeys(["products", "priorities", "turns", "queue", "places"], (padded(len(fit.sizes) + 2 * LANES),)),
        **dict.fromkeys(waiting, (2 * CAPACITY + (AGENDA + 4 * LANES) * LANES,)),
        **dict.fromkeys(["leaders", "winners"], (LONGEST_ANSWER + 4 * SPARE,)),
    }
    arrays: dict[str, Any] = {name: zeros(shape, Work.dtypes[name]) for name, shape in shapes.items()}
    return Work(**arrays)
