"""Describe vectors as pieces that a shard can fetch by itself, and assign the pieces to shards."""

import heapq
import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray

from adapter.distributed.locations import Location, located, random_access

PIECE_BYTES = 1 << 22  # small, so that each shard gets some of every topic in a file that is sorted
ROUND_BYTES = 1 << 27  # in Ray's object store at once

Rows = tuple[np.ndarray, np.ndarray | None]  # vectors, and their ids if they have any


class Piece(NamedTuple):
    """The rows from `start` to `stop` of whatever `read` reads."""

    read: Callable[[slice], Rows]
    start: int
    stop: int
    source: str  # for messages: a name,
    offset: int = 0  # and the number that row 0 has there


class Assignment(NamedTuple):
    """The pieces that one shard is to add."""

    held: int  # the vectors that it holds before these
    pieces: list[tuple[Piece, int]]  # each with the position of its first row


def size(pieces: list[Piece]) -> int:
    return sum(piece.stop - piece.start for piece in pieces)


def assigned(pieces: list[Piece], counts: list[int]) -> list[Assignment]:
    """An assignment for each shard. They even out the shards' `counts`, which are updated."""
    position = sum(counts)
    share = -(-(position + size(pieces)) // len(counts))
    assignments = [Assignment(count, []) for count in counts]
    heapq.heapify(emptiest := [(count, shard) for shard, count in enumerate(counts)])
    for piece in pieces:
        while piece.start < piece.stop:
            count, shard = emptiest[0]
            n = min(piece.stop - piece.start, share - count)
            assignments[shard].pieces.append((piece._replace(stop=piece.start + n), position))
            piece, position, counts[shard] = piece._replace(start=piece.start + n), position + n, count + n
            heapq.heapreplace(emptiest, (counts[shard], shard))
    return assignments


def _spans(start: int, stop: int, d: int, nbytes: int) -> Iterator[tuple[int, int]]:
    step = max(nbytes // (4 * d), 1)
    return ((first, min(first + step, stop)) for first in range(start, stop, step))


def _read_arrays(arrays: Any, some: slice) -> Rows:
    x, ids = ray.get(arrays)
    return x[some], None if ids is None else ids[some]


def array_rounds(x: np.ndarray, ids: np.ndarray | None) -> Iterator[list[Piece]]:
    for start, stop in _spans(0, len(x), x.shape[1], ROUND_BYTES):
        yield [
            Piece(partial(_read_arrays, ray.put((x[a:b], None if ids is None else ids[a:b]))), 0, b - a, "x", a)
            for a, b in _spans(start, stop, x.shape[1], PIECE_BYTES)
        ]


def _check_columns(names: list[str], columns: list[str]) -> None:
    for column in columns:
        if column not in names:
            raise ValueError(f"it has no column {column!r}, only {', '.join(map(repr, names))}")


def _vectors(column: Any, d: int) -> np.ndarray:
    """An Arrow column of lists or tensors, as a matrix. A missing vector or value becomes NaN."""
    column = column.combine_chunks()
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    if not hasattr(column, "value_lengths"):
        raise ValueError(f"the vectors must be lists of numbers, got {column.type}")
    lengths = column.value_lengths().fill_null(0).to_numpy()
    if (wrong := np.flatnonzero(lengths != d)).size:
        raise ValueError(f"row {wrong[0]} holds {lengths[wrong[0]]} numbers, not {d}")
    return column.flatten().to_numpy(zero_copy_only=False).reshape(-1, d)


def _read_table(table: Any, columns: list[str], d: int, some: slice) -> Rows:
    _check_columns(table.column_names, columns)
    x, *ids = (table[column][some] for column in columns)
    if ids and ids[0].null_count:
        raise ValueError(f"row {ids[0].is_null().index(True)} has no id")
    return _vectors(x, d), ids[0].to_numpy() if ids else None


def _read_block(block: Any, columns: list[str], d: int, some: slice) -> Rows:
    from ray.data.block import BlockAccessor

    return _read_table(BlockAccessor.for_block(ray.get(block)).to_arrow(), columns, d, some)


def dataset_rounds(dataset: Any, columns: list[str], d: int, n_shards: int) -> Iterator[list[Piece]]:
    """The blocks of a Ray Dataset, in its order, as it makes them."""
    if not hasattr(dataset, "iter_internal_ref_bundles"):
        raise TypeError(f"dataset must be a ray.data.Dataset, got {type(dataset).__name__}")
    dataset = type(dataset).copy(dataset, _deep_copy=True)
    dataset.context.execution_options.preserve_order = True
    pieces, offset, nbytes = [], 0, 0
    for bundle in dataset.iter_internal_ref_bundles():
        for block, metadata in zip(bundle.block_refs, bundle.metadata, strict=True):
            pieces.append(Piece(partial(_read_block, block, columns, d), 0, metadata.num_rows, "the dataset", offset))
            offset, nbytes = offset + metadata.num_rows, nbytes + metadata.size_bytes
        if nbytes >= ROUND_BYTES and len(pieces) >= n_shards:
            yield pieces
            pieces, nbytes = [], 0
    if pieces:
        yield pieces


def _npy_header(file: pa.NativeFile) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the type. NumPy reads parts of local files only."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, by_column, dtype = read(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, not numbers")
    if file.size() < file.tell() + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it ends too soon for its shape {shape}")
    return shape, by_column, dtype


def _read_npy(path: Location, some: slice) -> Rows:
    with random_access(path) as file:
        (n, d), by_column, dtype = _npy_header(file)
        start, rows = file.tell(), range(n)[some]

        def values(first: int, count: int) -> np.ndarray:
            return np.frombuffer(file.read_at(count * dtype.itemsize, start + first * dtype.itemsize), dtype)

        if by_column:
            return np.column_stack([values(column * n + rows.start, len(rows)) for column in range(d)]), None
        return values(rows.start * d, len(rows) * d).reshape(-1, d), None


def _read_row_group(path: Location, group: int, columns: list[str], d: int, some: slice) -> Rows:
    with random_access(path) as file:
        return _read_table(pq.ParquetFile(file).read_row_group(group, columns), columns, d, some)


def _npy_pieces(path: Location, columns: list[str], d: int) -> Iterator[Piece]:
    with random_access(path) as file:
        shape = _npy_header(file)[0]
    if len(columns) > 1:
        raise ValueError("a .npy file has no column of ids")
    if len(shape) != 2 or shape[1] != d:
        raise ValueError(f"it must have shape (n, {d}), got {shape}")
    for start, stop in _spans(0, shape[0], d, PIECE_BYTES):
        yield Piece(partial(_read_npy, path), start, stop, str(path))


def _parquet_pieces(path: Location, columns: list[str], d: int) -> Iterator[Piece]:
    with random_access(path) as file:
        footer, offset = pq.read_metadata(file), 0
    _check_columns(footer.schema.to_arrow_schema().names, columns)
    for group in range(footer.num_row_groups):
        n = footer.row_group(group).num_rows
        yield Piece(partial(_read_row_group, path, group, columns, d), 0, n, str(path), offset)
        offset += n


_FORMATS = {".npy": _npy_pieces, ".parquet": _parquet_pieces}


def file_pieces(paths: Any, columns: list[str], d: int) -> list[Piece]:
    """The pieces of one file or of several, from their headers."""
    pieces: list[Piece] = []
    listed: Iterable[Any] = [paths] if isinstance(paths, str | os.PathLike) else paths
    for path in map(located, listed):
        if path.suffix.lower() not in _FORMATS:
            raise ValueError(f"{path} must be a file that ends in {' or '.join(_FORMATS)}")
        try:
            pieces += _FORMATS[path.suffix.lower()](path, columns, d)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    return pieces
