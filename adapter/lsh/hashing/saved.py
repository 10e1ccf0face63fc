"""Read saved planes and means."""

import sys

import numpy as np

from adapter.compiler.simd import LANES
from adapter.lsh.hashing.fit import MEAN_FIELDS, Fit
from adapter.lsh.hashing.fitting import DEFAULT_TABLES
from adapter.lsh.hashing.forest import Forest
from adapter.lsh.projection.codes import padded
from adapter.lsh.projection.frame import N_FACTS
from adapter.lsh.projection.saved import load_frame
from adapter.lsh.protocol import MAX_BITS, TableOptions
from adapter.parts import Parts, require
from adapter.vectors.store import Store


def load_fit(parts: Parts, name: str, store: Store, options: TableOptions) -> Fit:
    frame = load_frame(parts, f"{name}.frame", store, options.kept)
    sizes = parts.take_array(f"{name}.sizes", np.int32, (None,), 1, len(store.data))
    n, n_tables = len(sizes), options.n_tables or DEFAULT_TABLES
    forest = _load_forest(parts, f"{name}.forest", padded(frame.width), n_tables, n)
    first_table = np.count_nonzero(tables_of_buckets(forest) == 0)
    panels = parts.take_array(f"{name}.mean_panels", np.uint8, (-(-n // LANES), 8 * frame.width + MEAN_FIELDS))
    require(np.isfinite(panels[:, -MEAN_FIELDS:].view(np.float32)).all(), "means")
    return Fit(
        frame,
        forest,
        panels,
        parts.take_array(f"{name}.radii", np.float32, (n,), 0),
        sizes,
        parts.take_int(f"{name}.first_table", first_table, first_table),
        parts.take_float(f"{name}.hidden_limit", 0, sys.float_info.max),
        parts.take_float(f"{name}.mean_length", sys.float_info.min),
    )


def _load_forest(parts: Parts, name: str, width: int, n_tables: int, n_buckets: int) -> Forest:
    n_nodes = n_buckets - n_tables
    return Forest(
        parts.take_array(f"{name}.planes", np.uint8, (n_nodes, width)),
        parts.take_array(f"{name}.offsets", np.float32, (n_nodes,)),
        parts.take_array(f"{name}.children", np.int32, (n_nodes, 2)),
        parts.take_array(f"{name}.roots", np.int32, (n_tables,)),
        parts.take_array(f"{name}.means", np.uint8, (n_buckets + 1, width)),
        parts.take_array(f"{name}.mean_facts", np.float32, (n_buckets + 1, N_FACTS)),
    )


def tables_of_buckets(forest: Forest) -> np.ndarray:
    """Check that the links form trees, and return each bucket's table."""
    n_buckets, n_nodes, n_tables = len(forest.means) - 1, len(forest.planes), len(forest.roots)
    links = np.sort(np.append(forest.children, forest.roots))
    require(np.array_equal(links, np.arange(-n_buckets, n_nodes)), "links between planes")  # one parent each
    table_of, level, tables = np.full(n_buckets, -1), forest.roots, np.arange(n_tables)
    for _ in range(MAX_BITS + 1):
        leaves = level < 0
        table_of[~level[leaves]] = tables[leaves]
        level, tables = forest.children[level[~leaves]].ravel(), tables[~leaves].repeat(2)
        if not len(level):
            break
    require(table_of[0] == 0 and (np.diff(table_of) >= 0).all(), "links between planes")  # so no cycle is left
    return table_of
