"""Group the rows of a library whose vectors are nearly the same."""

import numpy as np

from adapter.evaluation.embeddings import unit
from adapter.index.hyperplane import IndexHyperplaneLSH
from adapter.library.saved import Library

Group = list[tuple[int, float]]  # rows, each with its cosine with the first
ROUNDING = 1e-5  # so that a threshold of 1 finds identical vectors
MAX_BATCH = 256
MAX_HITS = 2**22  # that a batch of queries can return, even if every row matches every other


def duplicate_groups(library: Library, threshold: float) -> list[Group]:
    """The groups of two or more, largest first. Photos that have been deleted are left out."""
    index = library.index
    rows = np.array(sorted(filter(library.is_present, index.ids.tolist()), key=library.position), np.int64)
    x = index.reconstruct_batch(rows)
    if library.mask and not index.rescore:
        x = x[:, library.mask.kept]
    x = unit(x)
    firsts = first_of_groups(x, threshold)
    cosines = np.concatenate([[], *(np.einsum("ij,ij->i", x[some], x[firsts[some]]) for some in _slices(len(x)))])
    groups: dict[int, Group] = {}
    for row, first, cosine in zip(rows.tolist(), firsts.tolist(), cosines.clip(-1, 1).tolist(), strict=True):
        groups.setdefault(first, []).append((row, cosine))
    found = [sorted(group, key=lambda item: (item[0] != rows[first], -item[1])) for first, group in groups.items()]
    return sorted((group for group in found if len(group) > 1), key=len, reverse=True)


def _slices(n: int) -> list[slice]:
    return [slice(start, start + 4096) for start in range(0, n, 4096)]


def first_of_groups(x: np.ndarray, threshold: float) -> np.ndarray:
    """For each unit vector, the number of the first vector in its group.

    Each vector that has no group yet starts one, with all the others near it that have none. If those near it are
    all taken, it joins the group of the nearest. So no chain of small steps can link unlike vectors, and a thousand
    copies of one vector cost a batch of searches and not a thousand.
    """
    index = IndexHyperplaneLSH(x.shape[1])
    index.add(x)
    firsts = np.full(len(x), -1)
    batch = max(1, min(MAX_BATCH, MAX_HITS // max(1, len(x))))
    for start in range(0, len(x), batch):
        if not len(queries := start + np.flatnonzero(firsts[start : start + batch] < 0)):
            continue
        lims, D, I = index.range_search(x[queries], threshold - ROUNDING)
        for query, begin, end in zip(queries, lims[:-1], lims[1:], strict=True):
            if firsts[query] >= 0:
                continue
            near, scores = I[begin:end], D[begin:end]
            others = near != query
            near, scores = near[others], scores[others]
            if len(free := near[firsts[near] < 0]) or not len(near):
                firsts[query] = firsts[free] = query
            else:
                firsts[query] = firsts[near[scores.argmax()]]
    return firsts
