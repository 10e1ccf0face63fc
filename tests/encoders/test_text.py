import io

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Router, StaticEmbedding
from transformers import AutoTokenizer

from adapter.encoders import TextEncoder, base, load_encoder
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
    np.testing.assert_allclose(vectors, SentenceTransformer(name).encode(TEXTS, batch_size=1), atol=1e-4)


@pytest.mark.parametrize("load", [TextEncoder, load_encoder, lambda name: TextEncoder(SentenceTransformer(name))])
@pytest.mark.parametrize(
    "options",
    [
        {"pooling": "cls"},
        {"pooling": "lasttoken"},
        {"pooling": ("max", "mean")},
        {"pooling": "mean", "normalize": True},
        {"pooling": "mean", "default_prompt_name": "topic", "topic": "the sun "},
    ],
)
def test_a_sentence_transformers_model_gives_that_librarys_vectors(load, options):
    folder = tiny.sentence_folder(**options)
    expected = SentenceTransformer(folder).encode(TEXTS)
    np.testing.assert_allclose(load(folder).encode(iter(TEXTS)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "query", "document"),
    [
        ({"query": "cat ", "document": "mat "}, "cat ", "mat "),
        ({"query": "cat ", "passage": "mat "}, "cat ", "mat "),
        ({"query": "cat ", "default_prompt_name": "query"}, "cat ", ""),
        ({"topic": "sun ", "default_prompt_name": "topic"}, "sun ", "sun "),
    ],
)
def test_each_role_gets_the_models_prompt(options, query, document):
    encoder, plain = TextEncoder(tiny.sentence_folder("mean", **options)), TextEncoder(tiny.text_folder())
    for role, prompt in ("query", query), ("document", document):
        np.testing.assert_allclose(encoder.encode("a dog", role), plain.encode(f"{prompt}a dog"), atol=1e-5)
    with pytest.raises(ValueError, match="role must be one of"):
        encoder.encode("a dog", "passage")


def test_token_vectors_do_not_depend_on_the_pooling():
    ours, plain = (TextEncoder(name).token_vectors(TEXTS) for name in (tiny.sentence_folder(), tiny.text_folder()))
    for tokens, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(tokens, expected, atol=1e-5)


def test_static_embeddings_and_routes_are_run_by_their_library(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny.text_folder())
    query, document = ([StaticEmbedding(tokenizer, embedding_dim=8)] for _ in range(2))
    model = SentenceTransformer(modules=[Router.for_query_document(query, document)])
    model.save(str(tmp_path), create_model_card=False)
    encoder = load_encoder(tmp_path)
    np.testing.assert_allclose(encoder.encode(TEXTS, "query"), model.encode_query(TEXTS), atol=1e-5)
    np.testing.assert_allclose(encoder.encode(TEXTS, "document"), model.encode_document(TEXTS), atol=1e-5)
    assert encoder.fingerprint == load_encoder(model).fingerprint


def test_a_clip_model_is_pointed_to_its_encoder():
    with pytest.raises(ValueError, match="use ClipEncoder"):
        TextEncoder(tiny.new_open_clip())
