import os
import random
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import adapter
from adapter.library.journal import open_journal
from tests import tiny_models as tiny
from tests.cli.support import assert_same_results, facts, hits, stored, write_lines
from tests.index.support import run_python
from tests.storage import released

LINES = [f"line {i}" for i in range(40)]


@pytest.mark.parametrize("storage", ["float32", "float16"])
@pytest.mark.parametrize("are_photos", [True, False])
def test_random_changes_give_the_results_of_a_new_index(are_photos, storage, run, fake):
    rng, source = random.Random(0), "photos" if are_photos else "a.txt"
    Path("photos").mkdir()
    contents = {f"{i}.png": i for i in range(10)}
    written = {}
    for _ in range(10):
        for name in written.keys() - contents.keys():
            Path("photos", name).unlink()
        for name, seed in contents.items() - written.items():
            tiny.noise_image(seed).save(Path("photos", name))
        write_lines(f"text {contents[name]}" for name in sorted(contents))
        run("index", source, "kept.index", *([] if written else ["--storage", storage]))
        if storage == "float32":
            assert len(fake.taken()) == len(set(contents.values()) - set(written.values()))
        run("index", source, "new.index", "--storage", storage)
        assert_same_results(*(hits(run, path, "a dog", "-k", 99) for path in ("kept.index", "new.index")))
        Path("new.index").unlink()
        fake.taken()
        written = dict(contents)
        for _ in range(rng.randrange(6)):
            old, new = rng.choice(sorted(contents)), f"{rng.randrange(100)}.png"
            match rng.choice(["add", "edit", "copy", "rename", "delete"]):
                case "add":
                    contents[new] = rng.randrange(1000)
                case "edit":
                    contents[old] = rng.randrange(1000)
                case "copy":
                    contents[new] = contents[old]
                case "rename":
                    contents[new] = contents.pop(old)
                case "delete":
                    del contents[old]


def test_an_unchanged_library_loads_no_model_and_is_not_written(run, fake, photos):
    (photos / "notes.txt").write_text("notes")
    (photos / "cut.png").write_bytes((photos / "cat/0.png").read_bytes()[:200])
    out = photos / "p.index"
    first = run("index", photos, out, "--model", "some").err
    assert "notes.txt" in first and "cut.png" in first
    before = out.stat().st_mtime_ns
    for options in [], ["--model", "some"]:
        again = run("index", photos, out, *options)
        assert again.err == "Encoded 0 and dropped 0. Left out 2 that cannot be read as images.\n"
        assert again.out == f"Indexed 12 images in {out}.\n"
    assert fake.loads == 1 and out.stat().st_mtime_ns == before and not list(photos.glob("*partial*"))
    os.utime(photos / "cat/0.png")
    (photos / "dog").rename(photos / "puppy")
    run("index", photos, out)
    assert fake.loads == 1 and str(photos / "puppy/1.png") in stored(out)
    tiny.noise_image(99).save(photos / "cut.png")
    assert "Encoded 1 " in run("index", photos, out).err


def test_a_later_run_keeps_the_settings(run, fake):
    write_lines(["id,body", *(f"1,{line}" for line in LINES)], "a.csv")
    options = "--model some --drop 9 --no-rescore --storage int8 --metric ip --recall 0.9 --column body"
    run("index", "a.csv", "a.index", *options.split(), "--query-prompt", "q ", "--document-prompt", "d ")
    before, _ = facts(run, "a.index"), fake.taken()
    write_lines(["id,body", *(f"1,{line}" for line in [*LINES[1:], "new"])], "a.csv")
    run("index", "a.csv", "a.index")
    assert fake.taken() == ["new"]
    assert facts(run, "a.index") | {"file_bytes": 0} == before | {"file_bytes": 0}
    assert (before["storage"], before["kept_dimensions"], before["metric"]) == ("int8", 23, "ip")


@pytest.mark.parametrize(
    ("first", "second", "encodes"),
    [
        ("", "--storage float16", False),
        ("", "--drop 3", False),
        ("", "--drop 0", False),
        ("", "--no-rescore", False),
        ("--metric ip", "--metric l2", False),
        ("--storage int8", "--recall 0.8 --query-prompt q", False),
        ("", "--metric ip", True),
        ("--storage int8", "--storage float32", True),
        ("--storage int8", "--drop 3", True),
        ("--no-rescore", "--rescore", True),
        ("--drop 4", "--model other", True),
        ("", "--document-prompt d", True),
        ("", "--rebuild", True),
    ],
)
def test_new_settings_give_a_new_indexs_vectors_and_encode_only_if_they_must(first, second, encodes, run, fake):
    write_lines(LINES)
    run("index", "a.txt", "a.index", *first.split())
    fake.taken()
    run("index", "a.txt", "a.index", *second.split())
    assert len(fake.taken()) == len(LINES) * encodes
    run("index", "a.txt", "b.index", *first.split(), *second.split())
    assert facts(run, "a.index") | {"file_bytes": 0} == facts(run, "b.index") | {"file_bytes": 0}
    np.testing.assert_allclose(*(list(stored(path).values()) for path in ("a.index", "b.index")), atol=1e-3)


@pytest.mark.parametrize("options", ["--storage int8", "--no-rescore", "--no-rescore --storage int8"])
def test_updates_leave_the_rows_that_stay_as_they_were(options, run, fake):
    write_lines(LINES)
    run("index", "a.txt", "a.index", *options.split())
    before = stored("a.index")
    for step in range(1, 6):
        write_lines([f"new {step}", *LINES[3 * step :]])
        run("index", "a.txt", "a.index")
    assert {line: before[line] for line in LINES[15:]}.items() < stored("a.index").items()


def test_a_fold_is_fitted_again_when_the_library_has_outgrown_it(run, fake):
    write_lines(LINES[:3])
    run("index", "a.txt", "a.index", "--no-rescore")
    write_lines(range(150))
    assert "folded on only 3" in run("index", "a.txt", "a.index").err
    run("index", "a.txt", "b.index", "--no-rescore")
    assert stored("a.index") == stored("b.index")


def test_a_real_model_is_told_from_its_moved_copy_and_from_its_replacement(run):
    write_lines(["a dog", "the cat sat"])
    shutil.copytree(tiny.sentence_folder("cls"), "model")
    run("index", "a.txt", "a.index", "--model", "model")
    Path("model").rename("moved")
    assert "Encoded 0 " in run("index", "a.txt", "a.index", "--model", "moved").err
    shutil.copytree(tiny.sentence_folder("max"), "moved", dirs_exist_ok=True)  # the same weights, pooled otherwise
    assert "the model has changed" in run("index", "a.txt", "a.index").err
    assert hits(run, "a.index", "a dog")[0]["score"] == pytest.approx(1)


def test_an_interrupted_run_is_continued_unless_the_model_differs(run, fake, photos, monkeypatch):
    def interrupt(name):
        if len(fake.encoded) == 9:
            raise KeyboardInterrupt

    monkeypatch.setattr("adapter.library.sources.IMAGE_BATCH", 4)
    for model, remaining in ("some", 4), ("other", 12):
        fake.before_each = interrupt
        assert "The same command" in run("index", photos, "p.index", "--model", "some", fails=True).err
        fake.before_each, _ = lambda name: None, fake.taken()
        run("index", photos, "p.index", "--model", model)
        assert len(fake.taken()) == remaining and not list(Path().glob("*partial*"))
        assert hits(run, "p.index", photos / "cat/0.png")[0]["score"] == pytest.approx(1)
        Path("p.index").unlink()


def test_a_killed_run_keeps_its_vectors_and_no_lock(tmp_path):
    code = f"""
import os, numpy as np, pathlib
from adapter.library.journal import open_journal
if not os.fork():
    with open_journal(pathlib.Path({str(tmp_path / "a.index")!r})) as journal:
        journal.add([("key", np.arange(3))])
        os.kill(os.getpid(), 9)
print(os.wait()[1])
"""
    assert int(run_python(code)) == signal.SIGKILL
    with open_journal(tmp_path / "a.index") as journal:
        assert journal.vector("key").tolist() == [0, 1, 2]


def test_a_second_run_at_once_is_refused(run, fake):
    write_lines(LINES)
    with open_journal(Path("a.index")):
        assert "another run" in run("index", "a.txt", "a.index", fails=True).err
        assert Path("a.index.partial").exists()
    Path("a.index.partial").write_text("the user's own notes")
    assert "a.index.partial" in run("index", "a.txt", "a.index", fails=True).err
    assert Path("a.index.partial").read_text() == "the user's own notes"


def test_a_file_that_changes_during_a_run_waits_for_the_next(run, fake, photos):
    fake.before_each = lambda name: name == "0.png" and tiny.noise_image(99, (9, 9)).save(photos / "cat/0.png")
    assert "0.png changed" in run("index", photos, "p.index").err
    assert len(stored("p.index")) == 11
    fake.before_each = lambda name: None
    run("index", photos, "p.index")
    assert hits(run, "p.index", photos / "cat/0.png")[0]["score"] == pytest.approx(1)


def test_the_wrong_source_does_not_cost_the_library(run, fake, photos, monkeypatch):
    run("index", photos, "p.index")
    before = Path("p.index").read_bytes()
    shutil.copytree(photos, "other")
    for seed, path in enumerate(Path("other").rglob("*.png"), 50):  # another camera's, under the same names
        tiny.noise_image(seed).save(path)
    write_lines(LINES)
    np.save("x.npy", np.eye(3))
    for source in "other", "a.txt", "x.npy":
        assert "--force" in run("index", source, "p.index", fails=True).err
    monkeypatch.setattr("adapter.library.update.FEW_PHOTOS", 5)
    for folder, cause in ("cat", None), ("dog", "lacks 8 of the 12"), ("sea_lion", "holds no images"):
        shutil.rmtree(photos / folder)
        assert not cause or cause in run("index", photos, "p.index", fails=True).err
    assert Path("p.index").read_bytes() == before
    assert "Indexed 40 documents" in run("index", "a.txt", "p.index", "--force").out


def test_a_drive_that_is_unplugged_during_a_run_does_not_cost_the_library(run, fake, photos, monkeypatch):
    run("index", photos, "p.index")
    monkeypatch.setattr("adapter.library.update.FEW_PHOTOS", 5)
    monkeypatch.setattr("adapter.library.sources.IMAGE_BATCH", 2)
    fake.before_each = lambda name: name == "6.png" and photos.rename("unplugged")
    assert "10 images" in run("index", photos, "p.index", "--rebuild", fails=True).err
    Path("unplugged").rename(photos)
    fake.before_each = lambda name: None
    assert "Encoded 0 and dropped 0" in run("index", photos, "p.index").err
    assert "Encoded 10 " in run("index", photos, "p.index", "--rebuild").err


def test_photos_on_a_linked_drive_stay_while_it_is_unplugged(run, fake, photos):
    (photos / "dog").rename("drive")
    (photos / "dog").symlink_to(Path("drive").resolve())
    run("index", photos, "p.index")
    Path("drive").rename("unplugged")
    assert "kept 4 photos" in run("index", photos, "p.index").err
    assert len(hits(run, "p.index", "a dog", "-k", 99)) == 8
    Path("unplugged").rename("drive")
    assert len(hits(run, "p.index", "a dog", "-k", 99)) == 12


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_library_works_after_its_folder_and_index_are_moved_together(move, run, fake, photos):
    Path("home/indexes").mkdir(parents=True)
    shutil.copy(photos / "cat/0.png", photos / "copy.png")
    photos.rename("home/photos")
    run("index", "home/photos", "home/indexes/p.index")
    move("home", "new")
    photo = str(Path("new/photos/cat/0.png").resolve())
    assert photo in [hit["document"] for hit in hits(run, "new/indexes/p.index", photo, "-k", 2)]
    assert photo in run("duplicates", "new/indexes/p.index", "--html", "d.html").out
    assert Path("d.html").read_text().count("<img") == 2
    assert "Encoded 0 and dropped 0" in run("index", "new/photos", "new/indexes/p.index").err
    Path("new/indexes/p.index").rename("alone.index")
    assert photo in run("search", "alone.index", photo).out
    Path("new/photos").rename("renamed")
    assert "new place" in run("search", "alone.index", "a dog", fails=True).err
    assert "Encoded 0 and dropped 0" in run("index", "renamed", "alone.index").err


def test_a_name_that_is_not_utf8_is_kept_exactly(run, fake, photos):
    odd = photos / os.fsdecode(b"caf\xe9.png")
    shutil.copy(photos / "cat/0.png", odd)
    run("index", photos, "p.index")
    assert "Encoded 0 and dropped 0" in run("index", photos, "p.index").err
    assert str(odd) in [hit["document"] for hit in hits(run, "p.index", odd, "-k", 2)]
    assert "caf?.png" in run("duplicates", "p.index", "--html", "d.html").out
    assert "caf%E9.png" in Path("d.html").read_text("utf-8")


@pytest.mark.parametrize("are_photos", [True, False])
def test_an_index_without_notes_is_searched_and_updated(are_photos, run, fake, photos):
    write_lines(LINES[:12])
    run("index", source := photos if are_photos else "a.txt", "a.index", "--metric", "l2")
    expected, index, _ = hits(run, "a.index", "a dog"), adapter.read_index("a.index"), fake.taken()
    for name in "library", "samples", "model_stamps":
        del index.metadata[name]
    index.metadata["title"] = "the user's own"
    adapter.write_index(index, "a.index")
    assert_same_results(hits(run, "a.index", "a dog"), expected)
    assert "--force" in run("index", shutil.copytree(photos, "other/photos"), "a.index", fails=True).err
    run("index", source, "a.index")
    assert len(fake.taken()) == 12 * are_photos
    assert_same_results(hits(run, "a.index", "a dog"), expected)
    assert adapter.read_index("a.index").metadata["title"] == "the user's own"


def test_the_first_releases_index_is_updated(run):
    shutil.copy(released.FOLDER / "command-line.index", "a.index")
    write_lines(["the mat", *stored("a.index")])
    assert "earlier version" in run("index", "a.txt", "a.index", "--model", tiny.text_folder()).err
    assert run("search", "a.index", "the mat", "-k", 1).out == "1.0000\tthe mat\n"
