"""The indexes that can be compared, by the names that the command line uses."""

from benchmarks.contenders.base import Contender
from benchmarks.contenders.faiss_indexes import HNSW, IVFPQ, Flat, RaBitQ, SignBits
from benchmarks.contenders.other_libraries import Hnswlib, LoRANN, RabitqIVF, ScaNN, SymphonyQG
from benchmarks.contenders.ours import Hyperplane, Masked

CONTENDERS: dict[str, type[Contender]] = {
    "ours": Hyperplane,
    "masked": Masked,
    "flat": Flat,
    "lsh": SignBits,
    "hnsw": HNSW,
    "ivfpq": IVFPQ,
    "faiss-rabitq": RaBitQ,
    "hnswlib": Hnswlib,
    "scann": ScaNN,
    "lorann": LoRANN,
    "rabitq-ivf": RabitqIVF,
    "symphonyqg": SymphonyQG,
}
