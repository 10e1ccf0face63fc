"""What is in `version1.index`. Release 0.1.0 wrote it, by running this module.

A release must read what earlier ones wrote, so once a version is released its file is never written again.
"""

from pathlib import Path

import numpy as np

import adapter

PATH = Path(__file__).with_name("version1.index")
_random = np.random.RandomState(1)  # its stream is the same in every NumPy
VECTORS = _random.randint(-50, 50, (2130, 8)).astype(np.float32)
IDS = _random.permutation(len(VECTORS)) + 2**40
REMOVED = IDS[::100]
OPTIONS = {"metric": adapter.METRIC_L2, "recall": 0.98, "seed": 7, "storage": "float16"}

if __name__ == "__main__":
    index = adapter.IndexMaskedLSH(adapter.DimensionMask(8, [5, 2], model="synthetic"), **OPTIONS)
    for some in slice(2048), slice(2048, 2120), slice(2120, None):  # fitted, hashed later, not hashed yet
        index.add_with_ids(VECTORS[some], IDS[some])
    index.remove_ids(REMOVED)
    index.metadata["title"] = "Café"
    adapter.write_index(index, PATH)
