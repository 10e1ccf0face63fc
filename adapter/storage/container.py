"""Named arrays in one checksummed file, in the safetensors layout, streamed a piece at a time.

The safetensors library can neither stream nor align, so the few lines of layout are here.
"""

import json
import math
import mmap
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np
import xxhash

from adapter.arrays import zeros
from adapter.compiler.simd import LINE
from adapter.files import map_file
from adapter.parts import Blank, require

FORMAT = "lsh-adapter index"
SIGNATURE = f'{{"__metadata__":{{"format":"{FORMAT}"'.encode()  # follows the header's length
MAX_HEADER = 1 << 20
_DTYPES = {"U8": "|u1", "I8": "|i1", "U16": "<u2", "I16": "<i2", "U32": "<u4", "I32": "<i4"}
_DTYPES |= {"U64": "<u8", "I64": "<i8", "F16": "<f2", "F32": "<f4", "F64": "<f8"}
_CODES = {np.dtype(dtype): code for code, dtype in _DTYPES.items()}
_PIECE = 1 << 21  # bytes that are copied, hashed and checked while they are in the cache
_MAX_AXIS = 1 << 40
_GROWTH = 1.25  # spare capacity, so that adding to a loaded index does not start by copying it

Arrays = dict[str, np.ndarray]
Shapes = dict[str, tuple[np.dtype, tuple[int, ...]]]


def _size(dtype: np.dtype, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * dtype.itemsize


def _pieces(dtype: np.dtype, shape: tuple[int, ...]) -> Iterator[slice]:
    """Runs of whole rows."""
    if row := _size(dtype, shape[1:]):
        step = max(_PIECE // row, 1)
        yield from (slice(first, min(first + step, shape[0])) for first in range(0, shape[0], step))


def _entries(shapes: Shapes) -> dict[str, Any]:
    """The header's entries: each array, the zeros that bring the next to a cache line, and the checksum."""
    listed: dict[str, tuple[str, list[int], int]] = {}
    for name, (dtype, shape) in shapes.items():
        listed[name] = _CODES[dtype], list(shape), (size := _size(dtype, shape))
        if gap := -size % LINE:
            listed[f"_after.{name}"] = "U8", [gap], gap
    listed["_checksum"] = "U8", [16], 16
    ends = accumulate(size for _, _, size in listed.values())
    return {
        name: {"dtype": code, "shape": shape, "data_offsets": [end - size, end]}
        for (name, (code, shape, size)), end in zip(listed.items(), ends, strict=True)
    }


def write_arrays(
    file: BinaryIO, version: str, description: Any, arrays: Mapping[str, np.ndarray], blanks: Mapping[str, Blank]
) -> None:
    """Write JSON values and arrays. An array that is named in `blanks` passes through that function."""
    digest = xxhash.xxh3_128()

    def write(data: Any) -> None:
        digest.update(left := memoryview(data).cast("B"))
        while left:  # an unbuffered file may take a part
            written = file.write(left)
            left = left[len(left) if written is None else written :]

    about = {"format": FORMAT, "version": version, "index": json.dumps(description)}
    entries = _entries({name: (array.dtype, array.shape) for name, array in arrays.items()})
    header = json.dumps({"__metadata__": about, **entries}, separators=(",", ":")).encode()
    header += b" " * (-(8 + len(header)) % LINE)
    write(len(header).to_bytes(8, "little") + header)
    for name, array in arrays.items():
        for some in _pieces(array.dtype, array.shape):
            write(blanks[name](array[some], some.start) if name in blanks else array[some])
        write(bytes(-array.nbytes % LINE))
    write(digest.digest())


class Reader:
    """Reads a header at once, and the arrays on request. What is wrong with the file is a `ValueError`."""

    def __init__(self, file: BinaryIO, size: int | None) -> None:
        """`size` is that of the file, if it is known to hold the index and nothing else."""
        self._file, self._digest, self._position = file, xxhash.xxh3_128(), 0
        start = bytes(self._read(bytearray(8 + len(SIGNATURE))))
        length = int.from_bytes(start[:8], "little")
        if start[8:] != SIGNATURE:
            raise ValueError("it is not an lsh-adapter index (for a FAISS file, see from_faiss)")
        if not len(SIGNATURE) < length <= MAX_HEADER or (8 + length) % LINE:
            raise ValueError(f"it claims a header of {length:,} bytes")
        header = json.loads(SIGNATURE + self._read(bytearray(length - len(SIGNATURE))))
        about = header.pop("__metadata__")
        self.version, self.description = about["version"], json.loads(about["index"])
        self._shapes = {name: _shape(name, entry) for name, entry in header.items() if name[:1] != "_"}
        if header != _entries(self._shapes):
            raise ValueError("the offsets in its header do not follow from the shapes")
        claimed = self._position + header["_checksum"]["data_offsets"][1]
        if size not in (None, claimed):
            raise ValueError(f"it has {size:,} bytes and its header claims {claimed:,}")

    def rename(self, new_name: Callable[[str], str]) -> None:
        """Give the arrays other names."""
        renamed = {new_name(name): shape for name, shape in self._shapes.items()}
        require(len(renamed) == len(self._shapes), "names of arrays")
        self._shapes = renamed

    def _read(self, out: Any) -> Any:
        left = whole = memoryview(out).cast("B")
        while left:
            if not (count := self._file.readinto(left)):  # type: ignore[attr-defined]
                raise ValueError(f"it ends too soon, after {self._position:,} bytes")
            left, self._position = left[count:], self._position + count
        self._digest.update(whole)
        return out

    def arrays(self, mapped: bool, streamed: str, inspect: Callable[[np.ndarray, Arrays], None]) -> Arrays:
        """Read to the end, once, and compare the checksum.

        `inspect` is given each piece of the array `streamed`, and the arrays that come before it.
        If `mapped`, the pass goes through a small buffer, so that it leaves no page in this process.
        """
        arrays: Arrays = {}
        mapping = map_file(self._file) if mapped else None
        for name, (dtype, shape) in self._shapes.items():
            if mapping is None:
                array = zeros(shape, dtype, _GROWTH)
            else:
                array = np.ndarray(shape, dtype, mapping, self._position)
                if name == streamed and array.size and hasattr(mmap, "MADV_RANDOM"):  # no reading ahead
                    skew = self._position % mmap.PAGESIZE
                    mapping.madvise(mmap.MADV_RANDOM, self._position - skew, skew + array.nbytes)
            for some in _pieces(dtype, shape):
                piece = self._read(np.empty_like(array[some]) if mapped else array[some])
                if name == streamed:
                    inspect(piece, arrays)
            self._read(bytearray(-array.nbytes % LINE))
            arrays[name] = array
        if self._digest.digest() != self._read(bytearray(16)):
            raise ValueError("its checksum does not match: it is damaged")
        return arrays


def _shape(name: str, entry: Any) -> tuple[np.dtype, tuple[int, ...]]:
    shape = tuple(entry["shape"])
    if not 1 <= len(shape) <= 3 or not all(type(size) is int and 0 <= size < _MAX_AXIS for size in shape):
        raise ValueError(f"its header gives {name} the shape {shape}")
    return np.dtype(_DTYPES[entry["dtype"]]), shape
