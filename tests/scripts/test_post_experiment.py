import pytest

from adapter.encoders import ClipEncoder
from adapter.evaluation import Embeddings
from tests import tiny_models as tiny


def test_classification_and_retrieval_sets_are_encoded_and_scored(tmp_path, capsys):
    webdataset = pytest.importorskip("webdataset")
    script = pytest.importorskip("scripts.post_experiment")
    for name, target in (("classification", lambda i: {"cls": i % 2}), ("retrieval", lambda i: {"txt": f"a {i}\nb"})):
        (tmp_path / name / "test").mkdir(parents=True)
        (tmp_path / name / "test/nshards.txt").write_text("1")
        (tmp_path / name / "dataset_type.txt").write_text(name)
        (tmp_path / name / "classnames.txt").write_text("dog\ncat")
        (tmp_path / name / "zeroshot_classification_templates.txt").write_text("a {c}\nthe {c}\n{c}!")
        with webdataset.TarWriter(str(tmp_path / name / "test/0.tar")) as shard:
            for i in range(4):
                shard.write({"__key__": str(i), "png": tiny.noise_image(i), **target(i)})

    script.main(["classification", "retrieval"], tiny.open_clip_folder(), 8, f"{tmp_path}/{{}}", tmp_path / "out")

    classes, captions = map(Embeddings.load, sorted(tmp_path.glob("out/*/*.npz")))
    assert (classes.labels.tolist(), captions.caption_image.tolist()) == ([0, 1, 0, 1], [0, 0, 1, 1, 2, 2, 3, 3])
    assert classes.prompts[1, 1] == pytest.approx(
        Embeddings(ClipEncoder(tiny.open_clip_folder()).encode(["the cat", ""])).images[0], abs=1e-5
    )
    assert capsys.readouterr().out.count("overlap, folded") == 2
