import io

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer

from adapter.encoders import TextEncoder, base
from tests import tiny_models as tiny
from tests.tiny_models import TEXTS


@pytest.mark.parametrize("kind", ["bert", "roberta", "gpt2", "t5"])
@torch.no_grad()
def test_each_text_gets_the_mean_of_its_own_truncated_tokens(kind):
    encoder = TextEncoder(tiny.text_folder(kind))
    vectors = encoder.encode(TEXTS)
    assert (vectors.dtype, vectors.shape) == (np.float32, (len(TEXTS), tiny.D))
    for text, vector, tokens in zip(TEXTS, vectors, encoder.token_vectors(TEXTS), strict=True):
        ids = encoder.tokenizer(text, truncation=True, max_length=encoder.max_tokens, return_tensors="pt")
        alone = encoder.model(input_ids=ids["input_ids"].to(encoder.device)).last_hidden_state[0].cpu().numpy()
        np.testing.assert_allclose(tokens, alone, atol=1e-5)
        np.testing.assert_allclose(vector, alone.mean(0), atol=1e-5)


def test_a_stream_keeps_its_order_across_windows_and_batches(monkeypatch):
    encoder = TextEncoder(tiny.text_folder())
    expected = encoder.encode(TEXTS)
    monkeypatch.setattr(base, "WINDOW", 4)
    monkeypatch.setattr(base, "CPU_BATCH_TOKENS", 12)
    np.testing.assert_allclose(encoder.encode(io.StringIO("\n".join(TEXTS))), expected, atol=1e-5)


def test_one_string_is_one_text_and_other_values_are_refused():
    encoder = TextEncoder(tiny.text_folder())
    assert (encoder.encode("a dog").shape, encoder.encode([]).shape) == ((1, tiny.D), (0, tiny.D))
    with pytest.raises(ValueError, match="must be strings, got None"):
        encoder.encode(["a dog", None])


@pytest.mark.parametrize("name", ["distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"])
def test_real_models_agree_with_sentence_transformers(name):
    tiny.require_download(name)
    vectors = TextEncoder(name).encode(TEXTS)
    expected = SentenceTransformer(name).encode(TEXTS, batch_size=1, normalize_embeddings=True)
    np.testing.assert_allclose(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), expected, atol=1e-5)
