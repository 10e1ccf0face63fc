"""Check all that the kernels take on trust, because a file with the right checksum can still claim anything.

Each check may rely on those before it. A failure is a `ValueError`.
"""

import math
from typing import Any

import numpy as np

from adapter.index.ids import Labels
from adapter.index.state import State
from adapter.kernels import exact
from adapter.kernels.buckets import MEAN_FIELDS, Buckets, Fit
from adapter.kernels.coarse import FOOTER
from adapter.kernels.codes import padded
from adapter.kernels.exact import MAX_SQUARED_LENGTH, Store
from adapter.kernels.forest import Forest
from adapter.kernels.frame import N_FACTS, Frame
from adapter.kernels.simd import LANES
from adapter.kernels.sketch import block_size
from adapter.storage.blocks import ROW_FIELD, field_words, occupancy
from adapter.storage.parts import flattened
from adapter.tables.calibration import KS, MISSES, QUERIES
from adapter.tables.fitted import MOST_UNHASHED, FittedTables
from adapter.tables.fitting import DEFAULT_TABLES
from adapter.tables.framing import copy_size, rotated_size, sign_count
from adapter.tables.recipe import MAX_BITS, Recipe
from adapter.tables.store import ALL_LIVE, ALL_ROWS, ITEM_SIZES, live_flags, row_size
from adapter.tables.textbook import DEFAULT_TABLES as TEXTBOOK_TABLES
from adapter.tables.textbook import TextbookTables, bits_for
from adapter.validation import MAX_D, check_total

_BLOCKS = 4096  # checked at once
_ROUNDING = 1.5  # storing a vector as int8 can lengthen it


def require(condition: Any, subject: str) -> None:
    if not condition:
        raise ValueError(f"its {subject} are not valid")


def _shaped(subject: str, *pairs: tuple[np.ndarray, tuple[int, ...]]) -> None:
    require(all(array.shape == shape for array, shape in pairs), f"shapes of the {subject}")


def _within(values: np.ndarray, low: float, high: float) -> bool:
    """Whether `low <= value < high` throughout, which NaN fails."""
    return not values.size or bool(low <= values.min() and values.max() < high)


def check_vectors(rows: np.ndarray, d: Any, itemsize: Any) -> None:
    """Check some rows of the store, as they are read: their distances from the origin must be scorable."""
    require(type(d) is int and 1 <= d <= MAX_D and itemsize in ITEM_SIZES.values(), "width and storage")
    _shaped("vectors", (rows, (len(rows), row_size(d, itemsize))))
    store, scores = Store(rows, d, itemsize, 1, ALL_LIVE), np.empty((1, len(rows)), np.float32)
    exact.scan(store.address, ALL_ROWS, np.zeros((1, d), np.float32), scores, np.empty((1, 0), np.int64))
    require(scores.min() >= -_ROUNDING * MAX_SQUARED_LENGTH, "vectors, which hold NaN or huge values,")


def check_state(state: State, empty: Store, recipe: Recipe) -> None:
    """Check a state against the store and the recipe of an empty index with the same settings."""
    store, names, ntotal, tables = state
    n = len(store.data)
    check_total(ntotal)
    require((store.d, store.itemsize, store.l2) == (empty.d, empty.itemsize, empty.l2), "settings")
    _shaped("vectors", (store.data, (n, empty.data.shape[1])))
    spare_bits = np.unpackbits(store.live[n // 8 :], bitorder="little")[n % 8 :]
    require(len(spare_bits) < 8 and spare_bits.all() and n <= 2 * ntotal, "marks of removed rows")
    if isinstance(names, Labels):
        require(n and isinstance(names.ids, np.ndarray) and names.ids.dtype == np.int64, "ids")
        require(np.array_equal(names.ids != -1, live_flags(store)), "ids")
    require(isinstance(tables, TextbookTables) == (recipe.planes == "gaussian"), "kinds of table")
    if isinstance(tables, TextbookTables):
        _check_textbook(tables, n, ntotal, recipe)
    elif tables:
        _check_fitted(tables, store, recipe)
    for name, part in flattened(state).items():
        if isinstance(part, float) or (isinstance(part, np.ndarray) and part.dtype.kind == "f"):
            lowest = -math.inf if name.endswith("stops") else float(np.finfo(np.float32).min)
            require(_within(np.asarray(part), lowest, math.inf), f"values of {name}")


def _check_textbook(tables: TextbookTables, n: int, ntotal: int, recipe: Recipe) -> None:
    dtypes = [array.dtype for array in (tables.planes, tables.codes, tables.rows, tables.newest)]
    require(dtypes == [np.float32, np.uint64, np.int32, np.uint64], "types of the tables")
    n_tables, n_sorted = recipe.n_tables or TEXTBOOK_TABLES, n - len(tables.newest)
    _shaped(
        "tables",
        (tables.planes, (n_tables, bits_for(recipe, ntotal), len(recipe.kept))),
        (tables.codes, (n_tables, n_sorted)),
        (tables.rows, (n_tables, n_sorted)),
        (tables.newest, (n - n_sorted, n_tables)),
    )
    for codes, rows in zip(tables.codes, tables.rows, strict=True):
        require((codes[1:] >= codes[:-1]).all() and _within(rows, 0, n_sorted), "buckets")
        require(np.bincount(rows, minlength=n_sorted).all(), "buckets")


def _check_fitted(tables: FittedTables, store: Store, recipe: Recipe) -> None:
    fit, buckets, calibration = tables.fit, tables.buckets, tables.calibration
    n, n_tables, n_buckets = len(store.data), recipe.n_tables or DEFAULT_TABLES, len(fit.sizes)
    _check_frame(fit.frame, store, recipe.kept)
    table_of = _check_forest(fit.forest, padded(fit.frame.width), n_tables, n_buckets)
    require(fit.first_table == np.count_nonzero(table_of == 0), "numbers of buckets")
    _shaped(
        "means",
        (fit.mean_panels, (-(-n_buckets // LANES), 8 * fit.frame.width + MEAN_FIELDS)),
        (fit.radii, (n_buckets,)),
    )
    require(np.isfinite(fit.mean_panels[:, -MEAN_FIELDS:].view(np.float32)).all(), "means")
    require(fit.mean_length > 0 and _within(fit.radii, 0, math.inf), "lengths")
    _check_extents(buckets, fit, store)
    hashed, fitted = len(buckets.homes), int(fit.sizes.sum()) // n_tables
    require(_within(fit.sizes, 1, n + 1), "sizes of the buckets")
    # A query's scratch space is sized from these.
    require(fitted <= tables.fitted_rows <= min(fitted + QUERIES, hashed), "numbers of fitted rows")
    require(n - MOST_UNHASHED <= hashed <= n, "numbers of hashed rows")
    _check_rows(buckets, fit.frame.width, table_of)
    shape = len(KS), len(MISSES)
    _shaped("calibration", (calibration.stops, shape), (calibration.margins, shape))
    require(calibration.closeness > 0 and _within(calibration.margins, -100, 100), "calibrated values")


def _check_frame(frame: Frame, store: Store, kept: np.ndarray) -> None:
    size, width, masked = rotated_size(store.d), frame.width, len(kept) < store.d
    projected = width < size
    require(32 <= width <= size and width % 32 == 0 and 0 <= frame.leak <= 1, "sizes of the frame")
    hidden = store.d - (width if projected else len(kept))
    require((frame.size, frame.hidden, frame.l2) == (size, hidden, store.l2), "sizes of the frame")
    panels = width // LANES, LANES * size
    _shaped(
        "frame",
        (frame.centre, (store.d,)),
        (frame.axis, (store.d,)),
        (frame.signs, (sign_count(size),)),
        (frame.basis.panels, panels if projected else (0, 0)),
        (frame.query_basis.panels, panels if projected and masked else (0, 0)),
    )
    require(np.array_equal(frame.keep, np.isin(np.arange(size * masked), kept)), "kept dimensions")
    require((np.abs(frame.signs) == 1).all() and _within(frame.axis, -1.001, 1.001), "axes")
    require(np.square(frame.centre, dtype=float).sum() <= _ROUNDING * MAX_SQUARED_LENGTH, "axes")


def _check_forest(forest: Forest, width: int, n_tables: int, n_buckets: int) -> np.ndarray:
    """Check that the links form trees, and return each bucket's table."""
    n_nodes = n_buckets - n_tables
    _shaped(
        "planes",
        (forest.planes, (n_nodes, width)),
        (forest.offsets, (n_nodes,)),
        (forest.children, (n_nodes, 2)),
        (forest.roots, (n_tables,)),
        (forest.means, (n_buckets + 1, width)),
        (forest.mean_facts, (n_buckets + 1, N_FACTS)),
    )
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


def _check_extents(buckets: Buckets, fit: Fit, store: Store) -> None:
    hashed, each, copy = len(buckets.homes), (len(fit.sizes) + 1,), copy_size(store)
    _shaped(
        "buckets",
        (buckets.blocks, (len(buckets.blocks), block_size(fit.frame))),
        (buckets.starts, each),
        (buckets.counts, each),
        (buckets.rooms, each),
        (buckets.homes, (hashed, len(fit.forest.roots))),
        (buckets.copies, (hashed + 1 if copy else 0, copy)),
    )
    starts, counts, rooms = np.array([buckets.starts, buckets.counts, buckets.rooms], np.int64)
    order = np.flatnonzero(rooms)[np.argsort(starts[rooms != 0])]
    require(starts.min() >= 0 and (starts + rooms).max() <= len(buckets.blocks), "extents of the buckets")
    require(((counts >= 0) & (counts <= rooms * LANES)).all(), "extents of the buckets")
    require(((starts + rooms)[order[:-1]] <= starts[order[1:]]).all(), "extents of the buckets")
    for first in range(0, len(buckets.copies), LANES * _BLOCKS):
        footers = buckets.copies[first : first + LANES * _BLOCKS, -FOOTER:].view(np.float32)
        require(np.isfinite(footers).all(), "coarse copies")


def _finite_fields(words: np.ndarray) -> bool:
    """The high half of each word but the row's is a bfloat16."""
    return bool(np.isfinite(np.delete(words, ROW_FIELD, 1).view(np.float32)).all())


def _check_rows(buckets: Buckets, width: int, table_of: np.ndarray) -> None:
    """Each row must be once in its home in each table, or else once in the overflow."""
    homes, overflow = buckets.homes, len(table_of)
    (hashed, n_tables), (owners, filled) = homes.shape, occupancy(buckets)
    require(buckets.counts[:-1].sum() == (hashed - int(buckets.counts[-1])) * n_tables, "counts of rows")
    column_of, met = np.append(table_of, 0), np.zeros(homes.shape, bool)
    for first in range(0, len(owners), _BLOCKS):
        some = slice(first, first + _BLOCKS)
        words = field_words(buckets.blocks[some], width)
        rows = words[:, ROW_FIELD][np.arange(LANES) < filled[some, None]].astype(np.int64)
        require(_finite_fields(words) and _within(rows, 0, hashed), "sketches")
        places = rows * n_tables + column_of[owners[some]].repeat(filled[some])
        require(np.array_equal(homes.take(places), owners[some].repeat(filled[some])), "homes of the rows")
        met.ravel()[places] = True
    overflowed = np.flatnonzero(homes[:, 0] == overflow)
    met[overflowed] = met[overflowed, :1]
    require(met.all() and (homes[overflowed] == overflow).all(), "homes of the rows")
