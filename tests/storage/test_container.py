import io
import pickle
import re
import tracemalloc

import faiss
import numpy as np
import pytest
import safetensors.numpy
import xxhash

import adapter
from adapter.storage.container import write_arrays
from tests.index.support import filled, oracle, plain, vectors
from tests.storage.samples import as_bytes, sample


def assert_refused(path, data, cause=""):
    path.write_bytes(data)
    for mmap in False, True:
        with pytest.raises(adapter.IndexFileError, match=f"cannot read {re.escape(str(path))}: .*{cause}"):
            adapter.read_index(path, mmap=mmap)


def test_the_file_is_safetensors_and_ends_with_the_checksum_of_the_rest():
    arrays = safetensors.numpy.load(data := as_bytes(filled(plain(), vectors(5))))
    np.testing.assert_array_equal(arrays["vectors"].view(np.float32), vectors(5))
    assert arrays["_checksum"].tobytes() == data[-16:] == xxhash.xxh3_128_digest(data[:-16])


def altered(data, rng):
    """Truncate, flip a bit, change a digit, overwrite, insert, delete or append. Half are in the header."""
    header = 8 + int.from_bytes(data[:8], "little")
    at, noise = rng.integers(rng.choice([header, len(data)])), rng.bytes(rng.integers(1, 99))
    digit = rng.choice([found.start() for found in re.finditer(rb"\d", data[:header])])
    start, new, end = [
        (at, b"", len(data)),
        (at, bytes([data[at] ^ 1 << rng.integers(8)]), at + 1),
        (digit, bytes([48 + (data[digit] - 47) % 10]), digit + 1),
        (at, bytes([data[at] ^ 255]) + noise, at + 1 + len(noise)),
        (at, noise, at),
        (at, b"", at + len(noise)),
        (len(data), noise, len(data)),
    ][rng.integers(7)]
    return data[:start] + new + data[end:]


@pytest.mark.parametrize("kind", ["small", "plain", "folded", "int8", "textbook"])
def test_of_400_truncated_or_altered_files_each_is_refused(kind, tmp_path):
    data, rng = as_bytes(sample(kind)), np.random.default_rng(len(kind))
    for _ in range(400):
        assert_refused(tmp_path / "index", altered(data, rng))


def test_a_truncated_or_altered_stream_is_refused():
    data, rng = as_bytes(sample("small")), np.random.default_rng(0)
    for damaged in (altered(data, rng) for _ in range(200)):
        if not damaged.startswith(data):  # a stream may go on
            with pytest.raises(adapter.IndexFileError, match="cannot read the stream"):
                adapter.read_index(io.BytesIO(damaged))


def test_the_refusal_names_the_cause(tmp_path):
    data, path = as_bytes(filled(plain(), vectors(100))), tmp_path / "index"
    assert_refused(path, b"", "ends too soon, after 0 bytes")
    assert_refused(path, data[:-1], f"{len(data) - 1:,} bytes and its header claims {len(data):,}")
    assert_refused(path, data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "checksum")
    assert_refused(path, data.replace(b'"version":"2"', b'"version":"3"'), "version '3', and this release reads 1 to 2")
    assert_refused(path, faiss.serialize_index(oracle(vectors(3))).tobytes(), "not an lsh-adapter index.*from_faiss")
    assert_refused(path, pickle.dumps(plain()), "not an lsh-adapter index")
    assert_refused(path, safetensors.numpy.save({"weights": vectors(3)}), "not an lsh-adapter index")


def test_a_header_that_claims_a_terabyte_is_refused_without_allocating(tmp_path):
    class Full(io.BytesIO):
        def write(self, data):
            super().write(data)
            raise EOFError

    huge = np.broadcast_to(np.uint8(0), (2**33, 128))
    with pytest.raises(EOFError):
        write_arrays(header := Full(), "2", {}, {"vectors": huge}, {})
    tracemalloc.start()
    try:
        assert_refused(tmp_path / "index", header.getvalue() + bytes(999), "claims 1,099,511,62")
        assert_refused(tmp_path / "index", (2**40).to_bytes(8, "little") + header.getvalue()[8:], "claims a header")
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()
