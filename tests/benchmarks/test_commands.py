import json
import os

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import adapter
from benchmarks import compare, mask_size, replacement, scaling, textbook
from benchmarks.contenders import CONTENDERS
from benchmarks.measure import BATCH, GOALS, JOIN, SINGLE, measure


@pytest.fixture(autouse=True)
def keep_thread_counts(monkeypatch):
    """The benchmarks set thread counts for the whole process, which would reach later tests."""
    for module in ("benchmarks.measure", "benchmarks.replacement", "benchmarks.scaling", "benchmarks.textbook"):
        monkeypatch.setattr(f"{module}.use_threads", lambda threads: None)


def run(module, *arguments):
    app = typer.Typer(rich_markup_mode=None)
    app.command()(module.main)
    return CliRunner().invoke(app, [*map(str, arguments), "--queries", "50"])


def table_rows(text):
    """The cells of each Markdown row, by its first cell. The first row of a name wins."""
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]
    return {row[0]: row[1:] for row in reversed(rows)}


def test_compare_writes_a_table_a_plot_and_figures_at_the_recall_of_each_column(tiny_file, tmp_path):
    result = run(
        compare,
        tiny_file,
        "--only",
        "hnsw",
        "--parallel-build",
        "hnsw",
        "--threads",
        os.cpu_count() + 1,
        "--out",
        tmp_path,
    )
    assert result.exit_code == 0, result.output
    (row,) = json.loads((tmp_path / "tiny.json").read_text())
    assert set(row["cells"]) == {*GOALS, SINGLE, JOIN}
    assert all(row["cells"][goal]["recall"] >= recall for goal, (_, recall) in GOALS.items())
    page = (tmp_path / "tiny.md").read_text(encoding="utf-8")
    cells = table_rows(page)["FAISS HNSW"]
    assert cells[0].endswith(f"({row['cells'][BATCH]['recall']:.3f})")
    assert cells[4].endswith(f"({row['build_threads']} threads)")
    assert "faiss-cpu" in page
    assert (tmp_path / "tiny.png").read_bytes().startswith(b"\x89PNG")


def test_our_indexes_get_a_row_as_asked_and_a_row_at_equal_recall(tiny_file, tmp_path, monkeypatch):
    monkeypatch.setattr(compare, "_measure_apart", lambda name, *rest: measure(CONTENDERS[name], *rest))
    np.save(tmp_path / "W.npy", np.random.default_rng(0).standard_normal((96, 64)))
    options = ("--only", "ours,masked", "--projection", tmp_path / "W.npy", "--drop", 8, "--headline")
    assert run(compare, tiny_file, *options, "--out", tmp_path).exit_code == 0
    cells = {row["title"]: row["cells"][BATCH] for row in json.loads((tmp_path / "tiny.json").read_text())}
    for title in ("IndexHyperplaneLSH", "IndexMaskedLSH"):
        assert cells[f"{title}, as asked"]["parameters"].endswith("recall=0.95")
        assert cells[title]["recall"] >= 0.95


def test_a_peer_that_is_not_installed_is_named_and_skipped(tiny_file, tmp_path, monkeypatch):
    monkeypatch.setattr(CONTENDERS["scann"], "module", "no_such_module")
    result = run(compare, tiny_file, "--only", "scann", "--out", tmp_path)
    assert result.exit_code == 0
    assert "ScaNN was skipped: no_such_module is not installed" in result.output


def test_a_peer_that_fails_is_named_and_fails_the_command(tiny_file, tmp_path, monkeypatch):
    monkeypatch.setattr(compare, "_measure_apart", lambda *arguments: 1 / 0)
    assert run(compare, tiny_file, "--only", "hnsw", "--out", tmp_path).exit_code == 1
    assert "FAISS HNSW failed: ZeroDivisionError" in (tmp_path / "tiny.md").read_text(encoding="utf-8")


def test_bad_arguments_are_named(tiny_file, tmp_path):
    assert "unknown name 'annoy'" in run(compare, tiny_file, "--only", "annoy", "--out", tmp_path).output
    np.save(tiny_file, np.ones((60, 4)))
    assert "1,000 rows or more, got 10" in run(compare, tiny_file, "--out", tmp_path).output


def test_textbook_reports_the_candidates_of_the_index(tiny, tiny_file):
    rows = table_rows(run(textbook, tiny_file, "--tables", 4, "--bits", 6).output)
    index = adapter.IndexHyperplaneLSH(64, planes="gaussian", n_tables=4, n_bits=6)
    index.add(tiny.base)
    candidates = np.mean([len(ids) for ids in index.candidates(tiny.queries)])
    assert rows["Textbook, vectors as given"][0].startswith(f"{candidates:,.0f} (")
    assert float(rows["Textbook, centred"][1]) > 0.5


def test_mask_size_sets_smaller_indexes_beside_faiss(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(mask_size, "faiss_factories", lambda d: {"FAISS SQ8": ["SQ8"]})
    W = np.random.default_rng(0).standard_normal((96, 64))
    points = list(mask_size.measure(tiny.base, [tiny.queries], W))
    found = {(point.family, point.name): point for point in points}
    whole, small = found["Ours, no mask", "float32"], found["Ours, folded, int8", "drop 32"]
    assert whole.recalls[0] >= small.recalls[0] > 0.9 and small.size < whole.size / 5
    assert found["FAISS SQ8", "`SQ8`"].size == 64
    mask_size.save_plot(points, ["Image"], tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_scaling_reports_threads_storage_and_widths(tiny_file, monkeypatch):
    monkeypatch.setattr(scaling, "WIDTHS", (32, 96))
    rows = table_rows(run(scaling, tiny_file).output)
    assert rows["Batch, µs"][-1].endswith("x")
    assert float(rows["float32"][0]) > float(rows["float16"][0]) > float(rows["int8"][0])
    assert rows["float32"][-1] == "1.000"
    assert float(rows["1,500 x 96"][1]) >= 0.9


def test_replacement_gives_the_recall_of_a_program_with_and_without_it(tiny_file):
    result = run(replacement, tiny_file, "--only", "flat")
    assert table_rows(result.output)["flat"][-1] == "1.000 / 1.000"
