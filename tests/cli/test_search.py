import io
import json
import shutil
from pathlib import Path

import faiss
import numpy as np
import open_clip
import pytest
from sentence_transformers import SentenceTransformer

import adapter
from adapter.encoders import load_encoder
from adapter.evaluation.embeddings import unit
from tests import tiny_models as tiny
from tests.cli.support import hits, write_lines

DOCUMENTS = ["a dog", "the cat sat", "sun on the mat", "cat \x1b[2J dog é"]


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


def scores(run, *arguments):
    return [hit["score"] for hit in sorted(hits(run, *arguments), key=lambda hit: hit["id"])]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (lambda: tiny.sentence_folder("max", query="cat ", document="mat "), []),
        (lambda: tiny.sentence_folder("max", query="sun "), ["--query-prompt", "cat ", "--document-prompt", "mat "]),
        (tiny.text_folder, ["--query-prompt", "cat ", "--document-prompt", "mat "]),
    ],
)
def test_the_index_remembers_its_prompts(model, options, run):
    Path("a.txt").write_text("\n".join(DOCUMENTS), "utf-8")
    run("index", "a.txt", "a.index", "--model", model(), *options)
    library = SentenceTransformer(model())
    documents = unit(library.encode(DOCUMENTS, prompt="mat "))
    for prompt, override in ("cat ", []), ("", ["--query-prompt", ""]):
        expected = documents @ unit(library.encode("the dog", prompt=prompt))
        assert scores(run, "a.index", "the dog", *override) == pytest.approx(expected, abs=1e-5)
    assert json.loads(run("info", "a.index", "--json").out)["document_prompt"] == "mat "


def write_version1_index(model, vectors, **metadata):
    index, encoder = adapter.IndexHyperplaneLSH(tiny.D, adapter.METRIC_INNER_PRODUCT), load_encoder(model)
    index.add(vectors)
    index.metadata.update(model=encoder.name, fingerprint=encoder.fingerprint, **metadata)
    adapter.write_index(index, "old.index")


@pytest.mark.filterwarnings("always:this index was built")
@pytest.mark.parametrize(("pooling", "prompts"), [("cls", {}), ("mean", {"query": "cat "}), ("mean", {})])
def test_a_mean_pooled_index_of_version_1_is_searched_by_mean_pooling(pooling, prompts, run):
    vectors = load_encoder(tiny.text_folder()).encode(DOCUMENTS)
    write_version1_index(tiny.sentence_folder(pooling, True, **prompts), vectors)
    assert scores(run, "old.index", DOCUMENTS[0]) == pytest.approx(vectors @ vectors[0], abs=1e-4)
    advised = "index the documents again" in run("search", "old.index", "a dog").err
    assert advised == (pooling != "mean" or bool(prompts))


@pytest.mark.parametrize("architectures", [["ViT-B-16-SigLIP"], ["ViT-B-16-SigLIP", "ViT-L-14"]])
def test_an_image_index_of_version_1_is_searched_with_openais_preprocessing(architectures, run, photos, monkeypatch):
    tags = {}
    for architecture in architectures:
        tags |= open_clip.pretrained._PRETRAINED[architecture]
    vectors = load_encoder(tiny.open_clip_folder()).encode_images([photos / "cat/0.png", photos / "dog/1.png"])
    write_version1_index(tiny.open_clip_checkpoint(monkeypatch, **tags), vectors)
    assert scores(run, "old.index", photos / "cat/0.png") == pytest.approx(vectors @ vectors[0], abs=1e-4)
    assert "index the documents again" in run("search", "old.index", photos / "cat/0.png").err


def test_an_index_from_newer_encoders_is_refused(run):
    write_version1_index(tiny.text_folder(), np.eye(tiny.D), encoder_version=3)
    assert "upgrade it" in run("search", "old.index", "a dog", fails=True).err


def test_a_file_is_searched_as_an_image_or_refused(run, photos):
    tiny.noise_image(99).save(photos / "IMG 1.HEIC", "HEIF")
    run("index", photos, "p.index", "--model", tiny.open_clip_folder())
    for name in "photo.heic", "download":
        shutil.copy(photos / "IMG 1.HEIC", name)
        assert run("search", "p.index", name, "-k", 1).out == f"1.0000\t{photos / 'IMG 1.HEIC'}\n"
    for name in "cut.heic", "raw photo.cr3", "drawing.svg":
        Path(name).write_bytes(Path("photo.heic").read_bytes()[:200])
        assert f"error: {name}" in run("search", "p.index", name, fails=True).err
    assert "No such file" in run("search", "p.index", "gone.heic", fails=True).err


def test_deleted_photos_give_their_places_to_the_next_best(run, fake, photos):
    run("index", photos, "p.index")
    ranked = hits(run, "p.index", "a dog", "-k", 12)
    for hit in ranked[:9]:
        Path(hit["document"]).unlink()
    assert hits(run, "p.index", "a dog", "-k", 2) == ranked[9:11]
    assert hits(run, "p.index", "a dog") == ranked[9:]


def test_each_line_gets_one_answer_from_one_load_even_after_an_error(run, fake, photos, monkeypatch):
    run("index", photos, "p.index")
    queries = ["a dog", str(photos / "cat/0.png"), "caf?"]
    expected = [hits(run, "p.index", query, "-k", 2) for query in queries]
    lines = f"a dog\r\ngone.jpg\n\n{queries[1]}\n".encode() + b"caf\xe9"
    fake.loads = 0
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(lines), "utf-8"))
    printed = run("search", "p.index", "-k", 2, "--json", "--html", "s.html", fails=True)
    assert list(map(json.loads, printed.out.splitlines())) == [expected[0], [], [], *expected[1:]]
    assert printed.err.count("error: gone.jpg") == 1 == fake.loads
    assert Path("s.html").read_text("utf-8").count("<h2>") == 3


def test_an_empty_line_ends_each_answer(run, fake, monkeypatch):
    write_lines(["a dog", "a cat"])
    run("index", "a.txt", "a.index")
    monkeypatch.setattr("sys.stdin", io.StringIO("a cat\na dog\n"))
    assert run("search", "a.index", "-k", 1).out == "1.0000\ta cat\n\n1.0000\ta dog\n\n"


def test_other_weights_are_refused_when_they_load_directly_too(run, photos):
    run("index", photos, "p.index", "--model", tiny.open_clip_folder(), "--drop", 0)
    other = ["--model", tiny.open_clip_folder(seed=1)]
    assert "other weights" in run("search", "p.index", "a dog", *other, fails=True).err
