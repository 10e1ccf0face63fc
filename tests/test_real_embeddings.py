import numpy as np

from adapter.encoders import TextEncoder
from tests.docstrings import standard_library_sentences
from tests.index.support import IP, L2, filled, plain
from tests.lsh.support import assert_promise, share_probed, unit
from tests.tiny_models import require_download


def test_real_sentence_embeddings_keep_the_recall(through_the_tables, scanned_exactly):
    require_download(model := "sentence-transformers/all-MiniLM-L6-v2")
    sentences = np.random.default_rng(0).permutation(standard_library_sentences())[:4000].tolist()
    xb, xq = np.split(unit(TextEncoder(model).encode(sentences)), [3000])
    for metric in IP, L2:
        index = filled(plain(metric, 384), xb)
        assert_promise(index, xb, xq, (0.99, 0.95, 0.9), (1, 10, 100))
        assert share_probed(index, xq[:100]) < 0.5
    assert not scanned_exactly
