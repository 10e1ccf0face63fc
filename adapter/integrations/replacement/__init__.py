"""`replace_faiss`, which imports FAISS only when it is called."""

from typing import Any

from adapter.index.hyperplane import IndexHyperplaneLSH
from adapter.integrations.hooks import Patch
from adapter.validation import one_of

_OPTIONS = ("n_tables", "n_bits", "n_probes", "seed")  # the others would change what the program stores or finds


def replace_faiss(recall: float = 0.99, *, eager: bool = False, **options: Any) -> Patch:
    """Search the indexes that FAISS makes or loads from now on with our tables, anywhere in the process.

    That covers `IndexFlat`, `IndexFlatIP`, `IndexFlatL2`, `IndexIVFFlat` and `IndexHNSWFlat`, alone or in an id map,
    by inner product or L2. Their files stay FAISS's own. It also does what `patch_faiss` does, and is undone likewise.

    Args:
        recall: The mean share of the true neighbours to find, in place of `nprobe` and `efSearch`. 1 is exact.
        eager: Build tables at an index's first search, and not only once exact scans have cost as much.
        options: `n_tables`, `n_bits`, `n_probes` or `seed`, as for `IndexHyperplaneLSH`.
    """
    from adapter.integrations.replacement.hooking import Replacement
    from adapter.integrations.replacement.indexes import Choices

    for name in options:
        one_of(name, "an option of replace_faiss (for others, construct an IndexHyperplaneLSH)", _OPTIONS)
    IndexHyperplaneLSH(1, recall=recall, **options)  # so that a mistake is reported here
    return Replacement(Choices(one_of(eager, "eager", (False, True)), {"recall": recall, **options}))
