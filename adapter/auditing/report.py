"""What an audit found, and how it is printed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adapter.auditing.interval import CONFIDENCE, mean_interval


@dataclass(frozen=True, eq=False, repr=False)
class AuditReport:
    """The recall and the time of one search, beside an exact search for the same queries."""

    setting: str  # what the index was asked for, such as "recall=0.99"
    k: int
    recalls: np.ndarray  # for each query, the share of its true neighbours that were found
    seconds: float  # for all the queries, as one batch
    exact_seconds: float

    @property
    def recall(self) -> float:
        """The mean share of the true neighbours that were found."""
        return float(self.recalls.mean())

    @cached_property
    def interval(self) -> tuple[float, float]:
        """A 95% confidence interval for the mean recall of all queries like these."""
        return mean_interval(self.recalls)

    @property
    def speedup(self) -> float:
        """How many times as fast as the exact search the index was."""
        return self.exact_seconds / self.seconds

    def cells(self) -> dict[str, str]:
        """Each figure as text, under its heading."""
        n, (low, high) = len(self.recalls), self.interval
        return {
            "setting": self.setting,
            f"recall@{self.k}": f"{self.recall:.4f}",
            f"{CONFIDENCE:.0%} interval": f"{low:.4f} to {high:.4f}",
            "worst query": f"{self.recalls.min():.2f}",
            "under half": f"{np.count_nonzero(self.recalls < 0.5):,} of {n:,}",
            "ms/query": f"{1000 * self.seconds / n:.4f}",
            "exact ms/query": f"{1000 * self.exact_seconds / n:.4f}",
            "speedup": f"{self.speedup:.1f}x",
        }

    def __repr__(self) -> str:
        return "\n".join(f"{heading:<16}{cell}" for heading, cell in self.cells().items())
