import gzip

import numpy as np
import pytest

pytest.importorskip("transformers")

from scripts import build_set

LICENCE = "  1 This software and database is being provided to you\n"


@pytest.fixture
def wordnet(tmp_path, monkeypatch):
    monkeypatch.setattr(build_set, "N_QUERIES", 2)
    lines = {
        "noun": '01 03 n 02 sea_dog 0 tar 0 000 | an old sailor; a mariner; "a salty sea dog"  ',
        "verb": "02 29 v 01 run 0 000 | move fast  ",
        "adj": '03 00 s 01 galore(ip) 0 000 | in great numbers; "gifts galore"  ',
        "adv": "04 02 r 01 soon 0 000 | before long  ",
    }
    for part, line in lines.items():
        (tmp_path / f"data.{part}").write_text(f"{LICENCE}{line}\n")
    return tmp_path


class NumberingEncoder:
    """Gives each text's tokens a direction that depends on the text's length."""

    def __init__(self, name):
        pass

    def token_vectors(self, texts):
        return (np.tile(np.float32([len(text), 1]), (3, 1)) for text in texts)


def test_a_synset_reads_as_its_first_word_and_its_definition(wordnet):
    assert sorted(map(str, build_set.read_wordnet(wordnet))) == [
        "galore: in great numbers",
        "run: move fast",
        "sea dog: an old sailor; a mariner",
        "soon: before long",
    ]


def test_token_queries_come_from_texts_that_are_not_stored(wordnet, monkeypatch):
    monkeypatch.setattr(build_set, "TextEncoder", NumberingEncoder)
    build_set.main("tokens_1m", wordnet, wordnet / "out", limit=5)
    rows = np.load(wordnet / "out" / "tokens_1m.npy")
    assert rows.shape == (7, 2)
    assert np.allclose(np.linalg.norm(rows, axis=1), 1)
    assert not set(rows[:5, 1]) & set(rows[5:, 1])


def test_a_folder_without_wordnet_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"data\.noun is missing"):
        build_set.read_wordnet(tmp_path)


def test_pixel_queries_are_test_images(tmp_path, monkeypatch):
    monkeypatch.setattr(build_set, "N_QUERIES", 2)
    for part, value in ("train", 200), ("t10k", 7):
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + bytes([value]) * 784 * 5))
    rows = build_set.build("fashion_pixels", tmp_path, 3)
    assert rows.dtype == np.float32 and rows.tolist() == [[200] * 784] * 3 + [[7] * 784] * 2
