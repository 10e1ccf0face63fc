"""Read saved hash tables."""

import numpy as np

from adapter.compiler.simd import LANES
from adapter.lsh.codes import padded
from adapter.lsh.hashing.centroids import CENTROID_NORMS, FIELDS_SIZE, RADII, field_view
from adapter.lsh.hashing.filing import NEAR_GROUPS, Hasher
from adapter.lsh.hashing.fitting import DEFAULT_TABLES
from adapter.lsh.hashing.trees import Trees
from adapter.lsh.protocol import TableOptions
from adapter.parts import Parts, require


def _load_trees(parts: Parts, name: str, width: int, n_tables: int) -> Trees:
    planes = parts.take_array(f"{name}.planes", np.uint8, (None, padded(width)))
    offsets = parts.take_array(f"{name}.offsets", np.float32, (len(planes),))
    children = parts.take_array(f"{name}.children", np.int32, (len(planes), 2))
    roots = parts.take_array(f"{name}.roots", np.int32, (n_tables,))
    # If every node and leaf has one parent, and a root has none, no path from a root can enter a cycle.
    links = np.sort(np.append(children, roots))
    require(np.array_equal(links, np.arange(-len(planes) - n_tables, len(planes))), "links between planes")
    return Trees(planes, offsets, children, roots)


def _load_panels(parts: Parts, name: str, width: int) -> np.ndarray:
    panels = parts.take_array(name, np.uint8, (None, 8 * width + FIELDS_SIZE))
    require(len(panels) and np.isfinite(panels[:, -FIELDS_SIZE:].view(np.float32)).all(), "centroids")
    return panels


def _load_starts(parts: Parts, name: str, count: int | None, end: int) -> np.ndarray:
    """Where runs of panels start, none of them empty, and then their `end`."""
    starts = parts.take_array(name, np.int32, (count and count + 1,), 0, end)
    require(
        len(starts) > 1 and starts[0] == 0 and starts[-1] == end and (np.diff(starts) > 0).all(), "runs of centroids"
    )
    return starts


def load_hasher(parts: Parts, name: str, width: int, options: TableOptions) -> Hasher:
    n_tables = options.n_tables or DEFAULT_TABLES
    trees = _load_trees(parts, f"{name}.trees", width, n_tables)
    centroids, of_groups = (_load_panels(parts, f"{name}.{field}", width) for field in ("centroids", "group_centroids"))
    group_starts = _load_starts(parts, f"{name}.group_starts", None, len(centroids) - 1)
    table_starts = _load_starts(parts, f"{name}.table_starts", n_tables, len(centroids) - 1)
    n_groups, most_groups = len(group_starts) - 1, np.diff(np.searchsorted(group_starts, table_starts)).max()
    shape = len(trees.planes) + n_tables, min(NEAR_GROUPS, most_groups)
    near_groups = parts.take_array(f"{name}.near_groups", np.int32, shape, 0, n_groups - 1)
    require((np.diff(near_groups) >= 0).all() and n_groups <= LANES * len(of_groups), "groups")
    require((field_view(of_groups, RADII).ravel()[n_groups:] < 0).all(), "groups")
    require((field_view(centroids, CENTROID_NORMS)[group_starts[:-1], 0] >= 0).all(), "groups")
    row_norm = parts.take_float(f"{name}.row_norm", 0)
    return Hasher(trees, near_groups, group_starts, centroids, of_groups, table_starts, row_norm)
