import sys
from pathlib import Path

import faiss
import matplotlib
import numpy as np
import pytest

import adapter
from tests.index.support import HASHED, L2, D, filled, oracle, plain, run_python, vectors

XB, XQ = vectors(HASHED), vectors(30, seed=1)
DEFAULTS = ["recall=0.8", "recall=0.9", "recall=0.95", "recall=0.99"]


@pytest.fixture(autouse=True)
def _arrays(run):
    np.save("xb.npy", XB)
    np.save("xq.npy", XQ)


def columns(printed):
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in printed.out.splitlines()[2:])
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize(("options", "metric"), [([], "cosine"), (["--metric", "ip"], "ip"), (["--metric=l2"], "l2")])
def test_an_array_is_indexed_by_the_metric_asked_for(run, options, metric):
    printed = run("audit", "xb.npy", "xq.npy", *options)
    assert printed.out.startswith(f"xb.npy: 2,500 vectors of 32 dimensions, {metric}, 30 queries\n")
    assert columns(printed)["setting"] == DEFAULTS


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({"recall": 0.5}, ["recall=0.5", *DEFAULTS]),
        ({"n_probes": 2}, [*DEFAULTS, "n_probes=2"]),
        ({"planes": "gaussian"}, ["textbook"]),
    ],
)
def test_our_file_is_also_audited_at_its_own_setting(run, options, settings):
    adapter.write_index(index := filled(plain(**options), XB), "ours")
    table = columns(run("audit", "ours", "xq.npy", "-k", 5))
    assert table["setting"] == settings
    own = adapter.audit(index, XQ, 5)
    assert table["recall@5"][settings.index(own.setting)] == f"{own.recall:.4f}"


def test_a_faiss_file_keeps_its_metric(run):
    faiss.write_index(oracle(XB, np.arange(HASHED) + 9, L2), "theirs")
    printed = run("audit", "theirs", "xq.npy", "--recall", "1,0.9")
    assert ", l2, " in printed.out and columns(printed)["setting"] == ["recall=0.9", "recall=1"]
    assert columns(printed)["recall@10"][1] == "1.0000"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("flat xq.npy --metric l2", "has a metric of its own"),
        ("flat narrow.npy", "narrow.npy has 3 dimensions, and flat has 32"),
        ("cut xq.npy", "cut is not a whole FAISS file"),
        ("compressed xq.npy", "compressed: cannot take the original vectors"),
        ("textbook xq.npy --recall 0.9", "does not apply"),
    ],
)
def test_a_file_that_cannot_be_audited_gets_one_line(run, command, cause):
    faiss.write_index(oracle(XB), "flat")
    faiss.write_index(faiss.IndexScalarQuantizer(D, faiss.ScalarQuantizer.QT_fp16), "compressed")
    adapter.write_index(plain(planes="gaussian"), "textbook")
    Path("cut").write_bytes(Path("flat").read_bytes()[:1000])
    np.save("narrow.npy", np.eye(3))
    printed = run("audit", *command.split(), fails=True)
    assert cause in printed.err and printed.err.count("\n") == 1


def test_a_name_in_the_plot_stays_text(run):
    np.save(name := "$x^{$ <b>.npy", XB[:50])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        run("audit", name, "xq.npy", "--plot", "audit.svg")
    assert "$x^{$ &lt;b&gt;.npy: 50 vectors" in Path("audit.svg").read_text("utf-8")


def test_a_plot_without_matplotlib_names_the_extra_before_any_work(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.backend_bases", None)
    printed = run("audit", "xb.npy", "xq.npy", "--plot", "audit.png", fails=True)
    assert "lsh-adapter[plot]" in printed.err and not printed.out


def test_it_needs_no_optional_library():
    code = "import sys; sys.modules.update(torch=None, faiss=None, matplotlib=None); import adapter.cli"
    assert "recall=0.99" in run_python(f"{code}; sys.exit(adapter.cli.main(['audit', 'xb.npy', 'xq.npy']))")
