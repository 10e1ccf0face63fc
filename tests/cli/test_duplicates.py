import json
import shutil

import numpy as np
import pytest

from tests.cli.support import write_lines


@pytest.mark.parametrize("options", ["", "--metric l2", "--no-rescore --storage int8"])
def test_copies_are_grouped_without_the_model_and_deleted_ones_are_left_out(options, run, fake, photos):
    for name, original in ("a.png", "dog/1.png"), ("b.png", "dog/1.png"), ("x.png", "cat/0.png"):
        shutil.copy(photos / original, photos / name)
    run("index", photos, "p.index", *options.split())
    groups = [["a.png", "b.png", "dog/1.png"], ["cat/0.png", "x.png"]]
    lines = ["".join(f"1.0000\t{photos / name}\n" for name in group) for group in groups]
    assert run("duplicates", "p.index", "--threshold", 1).out == "\n".join(lines) and fake.loads == 1
    (photos / "x.png").unlink()
    assert run("duplicates", "p.index").out == lines[0]
    shutil.rmtree(photos)
    photos.mkdir()
    assert run("duplicates", "p.index").out == ""


def test_repeated_texts_are_listed_by_their_places_in_the_file(run, fake):
    write_lines(["b", "c"])
    run("index", "a.txt", "a.index")
    assert run("duplicates", "a.index", "--json").out == "[]\n"
    write_lines(["c", "a", "b", "c"])
    run("index", "a.txt", "a.index")
    (group,) = json.loads(run("duplicates", "a.index", "--json").out)
    assert [(item["id"], item["document"]) for item in group] == [(0, "c"), (3, "c")]


def test_the_threshold_is_a_cosine(run):
    np.save("x.npy", np.array([[1, 0], [9, 3], [0, 1]], "f4"))
    run("index", "x.npy", "x.index", "--metric", "ip")
    assert run("duplicates", "x.index").out == ""
    assert run("duplicates", "x.index", "--threshold", 0.9).out == "1.0000\t0\n0.9487\t1\n"
    for threshold in 0, 95, "nan":
        assert "at most 1" in run("duplicates", "x.index", "--threshold", threshold, fails=True).err
