import json
import shutil
from pathlib import Path

import faiss
import numpy as np
import pytest

import adapter
from adapter.encoders import load_encoder
from adapter.evaluation.embeddings import unit
from tests import tiny_models as tiny

DOCUMENTS = ["a dog", "the cat sat", "sun on the mat", "cat \x1b[2J dog é"]


def hits(run, *arguments):
    return json.loads(run("search", *arguments, "--json").out)


@pytest.mark.parametrize("model", [tiny.text_folder, tiny.transformers_clip_folder])
def test_documents_are_ranked_by_cosine_after_their_file_is_gone(model, run):
    Path("a.csv").write_text("id;body\n" + "".join(f"1;{text}\n" for text in DOCUMENTS), "utf-16")
    run("index", "a.csv", "a.index", "--column", "body", "--model", model())
    Path("a.csv").unlink()
    vectors = unit(load_encoder(model()).encode([*DOCUMENTS, "the dog"]))
    cosines = dict(zip(DOCUMENTS, vectors[:-1] @ vectors[-1], strict=True))
    found = hits(run, "a.index", "the dog")
    assert [hit["document"] for hit in found] == sorted(cosines, key=cosines.get, reverse=True)
    assert {hit["document"]: hit["score"] for hit in found} == pytest.approx(cosines, abs=1e-5)
    assert run("search", "a.index", DOCUMENTS[3], "-k", 1).out == "1.0000\tcat [2J dog é\n"


@pytest.mark.parametrize("rescore", [True, False])
def test_an_image_finds_itself_and_stray_files_are_named(rescore, run, photos):
    (photos / "cat/Thumbs.db").write_bytes(b"\0\1")
    options = ["--model", tiny.open_clip_folder(), "--rescore" if rescore else "--no-rescore"]
    assert "Thumbs.db" in run("index", photos.name, "p.index", *options).err
    assert hits(run, "p.index", photos / "dog/4.png")[0]["document"] == str(photos / "dog/4.png")
    facts = json.loads(run("info", "p.index", "--json").out)
    assert facts | {"vectors": 12, "kept_dimensions": 26, "metric": "cosine", "rescore": rescore} == facts
    assert facts["folded"] or rescore
    assert tiny.open_clip_folder() in run("info", "p.index").out
    assert "gone.jpg" in run("search", "p.index", "gone.jpg", fails=True).err
    assert len(hits(run, "p.index", "gone.jpg", "--text")) == 10


@pytest.mark.parametrize("metric", ["cosine", "ip", "l2"])
def test_saved_vectors_give_the_oracles_results(metric, run):
    x, q = np.split(np.random.default_rng(0).normal(size=(203, 9)).astype("f4"), [200])
    np.save("x.npy", x)
    np.save("q.npy", q)
    run("index", "x.npy", "x.index", "--metric", metric, "--recall", 1)
    x, q = (unit(x), unit(q)) if metric == "cosine" else (x, q)
    D, I = faiss.knn(q, x, 4, faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT)
    found = hits(run, "x.index", "q.npy", "-k", 4)
    assert [hit["id"] for hit in found] == I.ravel().tolist()
    assert [hit["score"] for hit in found] == pytest.approx(D.ravel(), abs=1e-4)
    assert "names no model" in run("search", "x.index", "a dog", fails=True).err


def test_a_model_may_move_but_not_change(run):
    Path("a.txt").write_text("\n".join(DOCUMENTS), "utf-8")
    shutil.copytree(tiny.text_folder(), "model")
    run("index", "a.txt", "a.index", "--model", "model")
    shutil.copytree(tiny.text_folder(seed=1), "model", dirs_exist_ok=True)
    assert "other weights" in run("search", "a.index", "a dog", fails=True).err
    assert hits(run, "a.index", "a dog", "--model", tiny.text_folder())[0]["document"] == "a dog"


def test_a_mask_brings_its_model_and_refuses_another(run, photos):
    adapter.DimensionMask.from_model(tiny.open_clip_folder(), 5).save("m.json")
    other = ["--model", tiny.open_clip_folder(seed=1)]
    assert "other weights" in run("index", photos, "p.index", "--mask", "m.json", *other, fails=True).err
    run("index", photos, "p.index", "--mask", "m.json")
    assert adapter.read_index("p.index").mask.d_out == tiny.D - 5


def test_documents_are_not_paired_with_rows_that_have_shifted(run):
    Path("a.txt").write_text("\n".join(DOCUMENTS), "utf-8")
    run("index", "a.txt", "a.index", "--model", tiny.text_folder())
    index = adapter.read_index("a.index")
    index.remove_ids([0])
    adapter.write_index(index, "a.index")
    assert "index them again" in run("search", "a.index", "a dog", fails=True).err
