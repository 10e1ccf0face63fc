import ctypes
import errno
import itertools
import multiprocessing
import operator
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import faiss
import pytest

import adapter
from adapter.files import map_file, replace_atomically, replacing
from tests.index.support import filled, flat, plain, run_python, vectors

OLD = b"old" * 10_000


def write(path, content=b"new"):
    with replace_atomically(path) as file:
        file.write(content)


def test_a_failure_leaves_the_old_file_and_no_draft(tmp_path):
    write(path := tmp_path / "file", b"old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_permissions_and_links_are_kept(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    write(link)
    assert (link.is_symlink(), target.read_bytes(), target.stat().st_mode & 0o777) == (True, b"new", 0o600)


def test_the_longest_names_work(tmp_path):
    write(path := tmp_path / ("\N{GRINNING FACE}" * 63))
    assert path.read_bytes() == b"new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(pipe.read_bytes)
        write(pipe)
    assert (reading.result(), pipe.is_fifo()) == (b"new", True)


def test_an_error_names_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing/file'"):
        write(tmp_path / "missing" / "file")
    with pytest.raises(IsADirectoryError):
        write(tmp_path)


SAVES = {
    "ours": lambda path: adapter.write_index(filled(plain(), vectors(7)), path),
    "faiss": lambda path: faiss.write_index(filled(flat(), vectors(7)), str(path)),
}
both = pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def expected(save, tmp_path_factory):
    save(path := tmp_path_factory.mktemp("expected") / "index")
    return path.read_bytes()


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "file").write_bytes(OLD)
    return path


@pytest.fixture
def linked(old):
    os.link(old, old.with_name("link"))
    return old


def unprivileged(function):
    """Call a function in a thread that lacks the capabilities with which root writes anywhere."""

    def call():
        if os.geteuid() == 0:
            assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
        function()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(call).result()


def mapped(path):
    with path.open("rb") as file:
        return map_file(file)


def refuse_renames(monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(Path, "replace", refuse)


@both
@pytest.mark.parametrize("before", [b"", b"a", OLD], ids=len)
def test_an_open_temporary_file_reads_what_was_saved_to_its_name(save, expected, before, tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as staging:
        staging.write(before)
        staging.seek(0)
        save(staging.name)
        assert staging.read() == expected
    assert not any(tmp_path.iterdir())


@both
def test_a_file_without_a_name_is_saved_through_its_descriptor(save, expected):
    with tempfile.TemporaryFile() as staging:
        save(f"/dev/fd/{staging.fileno()}")
        assert staging.read() == expected


def test_a_file_that_the_parent_holds_open_reads_what_a_child_saved(old):
    with old.open("r+b") as staging:
        run_python(f"import adapter.files\nwith adapter.files.replace_atomically({str(old)!r}) as f: f.write(b'new')")
        assert staging.read() == b"new"


def test_a_reader_goes_on_reading_the_old_contents(old):
    with old.open("rb") as reader:
        write(old)
        assert (reader.read(), old.read_bytes()) == (OLD, b"new")


@both
def test_every_hard_link_shows_what_was_saved(save, expected, linked):
    save(linked)
    assert [path.read_bytes() for path in linked.parent.iterdir()] == [expected] * 2


@both
def test_a_read_only_file_is_refused(save, old):
    old.chmod(0o444)
    with pytest.raises(RuntimeError, match=r"/file\b.*Permission denied"):
        unprivileged(lambda: save(old))
    assert [path.read_bytes() for path in old.parent.iterdir()] == [OLD]


@both
@as_root
@pytest.mark.parametrize(("call", "mode"), [(operator.call, 0o600), (unprivileged, 0o666)])
def test_the_owner_is_kept(save, expected, old, call, mode):
    os.chown(old, 1234, 5678)
    old.chmod(mode)
    call(lambda: save(old))
    assert (old.stat().st_uid, old.stat().st_gid, old.stat().st_mode & 0o777) == (1234, 5678, mode)
    assert [path.read_bytes() for path in old.parent.iterdir()] == [expected]


def test_extended_attributes_are_kept_and_the_time_is_new(old):
    try:
        os.setxattr(old, "user.origin", b"here")
    except (AttributeError, OSError):
        pytest.skip("no extended attributes here")
    os.utime(old, (0, 0))
    write(old)
    assert (os.getxattr(old, "user.origin"), old.stat().st_mtime > 0) == (b"here", True)


@both
@pytest.mark.parametrize("has_temporary_folder", [True, False])
def test_a_writable_file_in_a_read_only_folder_is_saved(save, expected, old, monkeypatch, has_temporary_folder):
    if not has_temporary_folder:
        monkeypatch.setattr(tempfile, "tempdir", str(old.parent))
    old.parent.chmod(0o555)
    try:
        unprivileged(lambda: save(old))
    finally:
        old.parent.chmod(0o755)
    assert old.read_bytes() == expected


def test_a_file_is_saved_in_a_folder_that_cannot_be_listed(old):
    old.parent.chmod(0o333)
    try:
        unprivileged(lambda: write(old))
    finally:
        old.parent.chmod(0o755)
    assert old.read_bytes() == b"new"


def test_a_file_that_is_a_mount_point_is_saved(old, monkeypatch):
    refuse_renames(monkeypatch, errno.EBUSY)
    write(old)
    assert [path.read_bytes() for path in old.parent.iterdir()] == [b"new"]


def failing_copies(monkeypatch, error, failures):
    """Have the numbered passes over the target write one byte and fail."""
    passes, copy = itertools.count(), replacing._Draft._copy

    def failing(draft, file, start):
        if next(passes) not in failures:
            return copy(draft, file, start)
        file.seek(start)
        file.write(b"?")
        raise error

    monkeypatch.setattr(replacing._Draft, "_copy", failing)


def test_a_full_disk_leaves_a_file_that_is_overwritten_as_it_was(linked, monkeypatch):
    failing_copies(monkeypatch, OSError(errno.ENOSPC, "No space left"), {0})
    with pytest.raises(OSError, match="No space left"):
        write(linked, b"new" * len(OLD))
    assert [path.read_bytes() for path in linked.parent.iterdir()] == [OLD] * 2


def test_ctrl_c_does_not_leave_a_file_half_overwritten(linked, monkeypatch):
    failing_copies(monkeypatch, KeyboardInterrupt, {1})
    with pytest.raises(KeyboardInterrupt):
        write(linked)
    assert [path.read_bytes() for path in linked.parent.iterdir()] == [b"new"] * 2


def test_if_overwriting_fails_the_error_names_a_whole_copy(linked, monkeypatch):
    failing_copies(monkeypatch, OSError(errno.EIO, "Input/output error"), {1, 2})
    with pytest.raises(OSError, match="half written") as raised:
        write(linked)
    (draft,) = linked.parent.glob(".*.tmp")
    assert (str(draft) in str(raised.value), draft.read_bytes()) == (True, b"new")


def test_saves_that_overwrite_the_same_file_take_turns(linked):
    versions = [bytes([number]) * (5_000_000 + number) for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: write(linked, content), versions))
    assert linked.read_bytes() in versions and linked.stat().st_nlink == 2


def test_a_mapping_in_this_process_is_unchanged_when_its_file_is_overwritten(linked):
    mapping = mapped(linked)
    for content in mapping[:5], b"new":
        write(linked, content)
        assert (linked.with_name("link").read_bytes(), mapping[:]) == (content, OLD)


def test_a_mapping_that_is_gone_leaves_no_descriptor(old):
    before = len(list(Path("/dev/fd").iterdir()))
    assert mapped(old)[:] == OLD
    assert len(list(Path("/dev/fd").iterdir())) <= before


@contextmanager
def mapped_by_a_child(path):
    """The child inherits a mapping of this process's, as a server's workers do."""
    mapping, context = mapped(path), multiprocessing.get_context("fork")
    done = context.Event()
    child = context.Process(target=lambda: os._exit(not (done.wait(60) and mapping[:] == OLD)))
    child.start()
    try:
        yield
    finally:
        done.set()
        child.join()
    assert (child.exitcode, mapping[:]) == (0, OLD)


def test_a_file_that_another_process_maps_is_never_overwritten(old, monkeypatch):
    refuse_renames(monkeypatch, errno.EBUSY)
    with mapped_by_a_child(old), pytest.raises(OSError, match=r"mapped or in use.*Save under another name"):
        write(old)
    assert [path.read_bytes() for path in old.parent.iterdir()] == [OLD]
    write(old)
    assert old.read_bytes() == b"new"


def test_a_hard_link_that_another_process_maps_is_replaced_alone(linked):
    with mapped_by_a_child(linked), pytest.warns(UserWarning, match="other hard links keep the old contents"):
        write(linked)
    assert (linked.read_bytes(), linked.with_name("link").read_bytes()) == (b"new", OLD)


def test_where_a_mapped_file_cannot_be_replaced_as_on_windows_the_error_says_what_to_do(old, monkeypatch):
    monkeypatch.setattr("adapter.files.mapping._HAS_LOCKS", False)
    refuse_renames(monkeypatch, errno.EACCES)
    with pytest.raises(adapter.IndexFileError, match=r"Save under another name, or .* mmap=True"):
        SAVES["ours"](old)
    assert [path.read_bytes() for path in old.parent.iterdir()] == [OLD]


@pytest.mark.parametrize("url", ["s3://bucket/index", Path("s3://bucket/index"), "GS://bucket/index"])
def test_a_url_is_not_taken_for_a_local_path(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (local := Path(url).absolute()).parent.mkdir(parents=True)
    with pytest.raises(adapter.IndexFileError, match="it is a URL"):
        SAVES["ours"](url)
    assert not local.exists()
    write(local)
    assert local.read_bytes() == b"new"
