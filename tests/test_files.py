import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from adapter.files import replace_atomically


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
