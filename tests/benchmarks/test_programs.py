"""Real libraries, unchanged, under `replace_faiss`."""

import importlib.util
import logging

import numpy as np
import pytest

import adapter
from benchmarks.programs import PROGRAMS, K
from tests.index.support import HASHED, oracle, recall, vectors


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_tables_answer_a_program_to_its_end(name, tmp_path, caplog, through_the_tables, scanned_exactly):
    module, program = PROGRAMS[name]
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed")
    xb, xq = vectors(HASHED), vectors(40, seed=1)
    with caplog.at_level(logging.INFO, "adapter"), adapter.replace_faiss(eager=True):
        found = np.array([*map(program(xb, xq, tmp_path), range(len(xq)))]).astype(np.int64)
    assert recall(found, oracle(xb).search(xq, K)[1]) > 0.95
    events = [record.getMessage().split()[0] for record in caplog.records if record.name == "adapter"]
    assert events[-1] == "Built" and "Left" not in events and sum(scanned_exactly) < len(xq) / 2
