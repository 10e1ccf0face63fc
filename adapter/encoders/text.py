"""Encoders for text models."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch

from adapter.encoders.base import Encoder
from adapter.models import load_model
from adapter.models.loading import is_name, load_transformers, model_json

DEFAULT_MAX_TOKENS = 512  # for a model that states no length


class TextEncoder(Encoder):
    """The mean of a transformers model's token vectors. `model` is a name, a folder or a loaded model."""

    def __init__(
        self,
        model: Any,
        *,
        tokenizer: Any = None,
        name: str | None = None,
        device: str | None = None,
        progress: bool | None = None,
    ) -> None:
        from transformers import AutoTokenizer

        own_name, model = load_model(load_transformers(str(model)) if is_name(model) else model)
        network = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
        super().__init__(name or own_name, network, device, progress)
        self.tokenizer = tokenizer or AutoTokenizer.from_pretrained(own_name, trust_remote_code=False)
        trained_length = model.name_or_path and model_json(own_name, "sentence_bert_config.json")
        # RoBERTa numbers its positions from one past the padding id.
        padding_id = getattr(getattr(network, "embeddings", None), "padding_idx", None)
        first_position = 0 if padding_id is None else padding_id + 1
        limits = (
            self.tokenizer.model_max_length,
            getattr(model.config, "max_position_embeddings", 0) - first_position,
            (trained_length or {}).get("max_seq_length"),
        )
        self.max_tokens = min((n for n in limits if n and 0 < n < 2**31), default=DEFAULT_MAX_TOKENS)
        self.d = model.config.hidden_size

    def token_vectors(self, texts: str | Iterable[str]) -> Iterator[np.ndarray]:
        """For each text, its float32 token vectors (tokens, d), special tokens included."""

        def unpadded(ids: torch.Tensor, real: torch.Tensor) -> list[torch.Tensor]:
            states = self._states(ids, real).cpu()
            return [rows[:length] for rows, length in zip(states, real.sum(1).tolist(), strict=True)]

        return self._map_texts(texts, unpadded)

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer(texts, truncation=True, max_length=self.max_tokens)["input_ids"]

    def _states(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=ids, attention_mask=real).last_hidden_state.float()

    def _embed(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        shares = real / real.sum(1, keepdim=True).clamp(min=1)
        return (shares[:, None] @ self._states(ids, real))[:, 0]


class SentenceEncoder(Encoder):
    """A sentence-transformers model with layers of its own after the pooling, such as a `Dense` head."""

    def __init__(
        self, model: Any, *, name: str | None = None, device: str | None = None, progress: bool | None = None
    ) -> None:
        own_name, model = load_model(model)
        super().__init__(name or own_name, model, device, progress)
        self.max_tokens = min(model.max_seq_length or DEFAULT_MAX_TOKENS, 2**20)
        self.d = len(model.encode("", show_progress_bar=False))

    def encode(self, texts: str | Iterable[str]) -> np.ndarray:
        """float32 (n, d), as the model's own `encode` gives."""
        with self._bar(texts, " texts") as bar:
            windows = (self.model.encode(w, show_progress_bar=not bar.disable) for w in self._windows(texts))
            return self._stack(chain.from_iterable(windows))
