import math
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import timing
from benchmarks.tuning import Tuner


class Model:
    """An index and its oracle in one, with recall and time given by formulas."""

    first_effort, max_effort = 16, 1_000
    data = SimpleNamespace(queries=np.zeros((1, 1)))

    def __init__(self, monkeypatch, hardness, has_shortlist):
        self.hardness, self.has_shortlist, self.now = hardness, has_shortlist, 0
        monkeypatch.setattr(timing, "clock", lambda: self.now)

    def configure(self, effort, shortlist):
        self.knobs = effort, shortlist

    def search(self, queries):
        self.now += self.cost(*self.knobs)
        return self.knobs

    def cost(self, effort, shortlist):
        return effort + shortlist / 4

    def recall(self, knobs):
        effort, shortlist = knobs
        return math.exp(-self.hardness * (1 / effort + (4 / shortlist if self.has_shortlist else 0)))


@pytest.mark.parametrize("hardness", [0.01, 0.5, 3, 30])
def test_the_least_sufficient_effort_is_found_in_few_trials(monkeypatch, hardness):
    model = Model(monkeypatch, hardness, has_shortlist=False)
    tuner = Tuner(model, model)
    least = math.ceil(hardness / -math.log(0.95))
    assert least <= tuner.quickest(10, 0.95).effort <= least * 1.02
    assert len(tuner.trials) <= 10


@pytest.mark.parametrize("hardness", [0.3, 1, 10])
def test_two_knobs_come_close_to_the_best_of_a_full_grid(monkeypatch, hardness):
    model = Model(monkeypatch, hardness, has_shortlist=True)
    model.data = SimpleNamespace(queries=model.data.queries, base=range(100_000))
    grid = [(effort, shortlist) for effort in range(1, 500) for shortlist in range(10, 2_000, 10)]
    best = min(model.cost(*knobs) for knobs in grid if model.recall(knobs) >= 0.95)
    trial = Tuner(model, model).quickest(10, 0.95)
    assert trial.recall >= 0.95
    assert model.cost(trial.effort, trial.shortlist) <= best * 1.05


def test_a_recall_out_of_reach_gives_no_setting(monkeypatch):
    model = Model(monkeypatch, 500, has_shortlist=False)
    assert Tuner(model, model).quickest(10, 0.95) is None
