import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.cbook
import numpy as np
import pytest
import sklearn.datasets

import adapter
from tests import tiny_models as tiny

MANUAL = Path(__file__).parents[2] / "docs/command-line.md"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("find x", "No such command"),
        ("index", "SOURCE"),
        ("index gone.txt out", "gone.txt"),
        ("index a.txt a.txt", "also an input"),
        ("index x.npy a.txt", "not an index"),
        ("index a.txt gone/out", "no folder gone"),
        ("index a.txt out --column body", "has no columns"),
        ("index a.txt out --mask a.txt", "not a mask file"),
        ("index a.txt out --mask gone.json", "gone.json: No such file"),
        ("index empty out", "holds no images"),
        ("index text.npy out", "not a whole NumPy file"),
        ("index nan.npy out", "row 0 of nan.npy"),
        ("index x.npy out --drop 1", "--drop needs --model"),
        ("index x.npy out --query-prompt q", "needs --model"),
        ("index x.npy out --document-prompt d", "a file of texts"),
        ("index x.npy out --no-rescore", "needs a mask"),
        ("index x.npy out --recall 7", "recall"),
        ("index x.npy out --metric hamming", "hamming"),
        ("search a.txt dog", "a.txt"),
        ("info a.txt", "a.txt"),
        ("mask ./gone", "no model at"),
        ("evaluate x.npy", "need --model or --mask"),
        ("evaluate x.npy --drop some", "whole numbers"),
        ("evaluate x.npy --out s3://bucket/scores", "is a URL"),
        ("index x.npy s3://bucket/index", "is a URL"),
        ("mask ./gone --out s3://bucket/mask.json", "is a URL"),
        ("audit x.npy", "QUERIES"),
        ("audit gone.index x.npy", "gone.index"),
        ("audit a.txt x.npy", "not an index file, a FAISS file or a .npy file"),
        ("audit x.npy a.txt", "not a whole NumPy file"),
        ("audit x.npy nan.npy", "row 0 of nan.npy"),
        ("audit x.npy x.npy -k 0", "-k"),
        ("audit x.npy x.npy --recall 95", "--recall takes numbers"),
        ("audit x.npy x.npy --recall high", "--recall takes numbers"),
        ("audit x.npy x.npy --plot x.npy", "also an input"),
        ("audit x.npy x.npy --plot a.txt", "name a picture file"),
        ("audit x.npy x.npy --plot s3://bucket/audit.png", "is a URL"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(command, cause, run, tmp_path):
    for name in "a.txt", "text.npy":
        Path(name).write_text("a dog")
    np.save("x.npy", np.eye(3))
    np.save("nan.npy", np.full((1, 3), np.nan))
    Path("empty").mkdir()
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    printed = run(*command.split(), fails=True)
    assert re.fullmatch(f"error: .*{cause}.*\n", printed.err, re.IGNORECASE) and not printed.out
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}


def test_a_missing_library_names_the_extra_that_brings_it(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert "lsh-adapter[faiss]" in run("demo", fails=True).err


def test_version_prints_the_packages(run):
    assert run("--version").out == f"lsh-adapter {adapter.__version__}\n"


def test_help_needs_no_model_library():
    code = "import sys, adapter.cli; sys.exit(adapter.cli.main([]) or 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and "evaluate" in done.stdout


def test_the_manual_takes_photos_to_a_caption_search_as_written(run):
    tiny.require_download("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors")
    shutil.copytree(
        Path(sklearn.datasets.__file__).parent / "images",
        "photos",
        ignore=lambda _, names: [n for n in names if not n.endswith(".jpg")],
    )
    shutil.copy(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False), "photos")
    walk_through = MANUAL.read_text("utf-8").split("\n## ")[1]
    commands = re.findall(r"^\$ lsh-adapter (.*)\n((?:[^$`].*\n)*)", walk_through, re.MULTILINE)
    assert [command.split()[0] for command, _ in commands] == ["mask", "index", "search", "search"]
    for command, shown in commands:
        printed = run(*shlex.split(command)).out.replace(str(Path.cwd()), "/home/you")
        for word, expected in zip(printed.split(), shown.split(), strict=True):
            assert word == expected or float(word) == pytest.approx(float(expected), abs=0.003)
