"""When a filter allows so few rows that scoring them all is quicker than using the tables.

Textbook mode's filtered results depend on this rule, and are fixed. Tables that need another should have their own.
"""

import numpy as np

from adapter.vectors.store import Store

# Using the tables costs as much as scoring this share of the rows, and then this many values.
# The number of queries has no say in the choice, so that it has none in the results.
_TABLES_SHARE = 1 / 16
_TABLES_VALUES = 700_000
_ROW_VALUES = 32  # what scoring a row costs beyond its own values


def allows_few(store: Store, allowed: np.ndarray | None, k: int = 0) -> bool:
    """Whether there is a filter, and an exact scan of its rows is the best way to the best `k` of them."""
    if allowed is None:
        return False
    return len(allowed) < k or len(allowed) <= _TABLES_SHARE * store.n_live + _TABLES_VALUES / (store.d + _ROW_VALUES)
