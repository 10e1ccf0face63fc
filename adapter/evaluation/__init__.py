"""Measure what a mask costs: zero-shot accuracy, caption retrieval and neighbours kept."""

from adapter.evaluation.embeddings import Embeddings
from adapter.evaluation.scoring import Row, evaluate, sweep

__all__ = ["Embeddings", "Row", "evaluate", "sweep"]
