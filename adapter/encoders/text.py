"""An encoder for text models."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from adapter.encoders.base import Encoder, Role
from adapter.encoders.clip import is_clip
from adapter.models import load_model
from adapter.models.loading import is_sentence_transformer, model_json

DEFAULT_MAX_TOKENS = 512  # for a model that states no length
PROMPT_NAMES: dict[Role, tuple[str, ...]] = {"query": ("query",), "document": ("document", "passage", "corpus")}


class TextEncoder(Encoder):
    """A sentence-transformers model's own vectors, or the mean of a transformers model's token vectors.

    `model` is a name, a folder or a loaded model.
    """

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

        own_name, model = load_model(model)
        if is_clip(model):
            raise ValueError(f"{own_name} encodes both images and texts: use ClipEncoder or load_encoder")
        if is_sentence_transformer(model):
            if tokenizer is not None:
                raise ValueError(f"{own_name} is a sentence-transformers model, which brings its own tokenizer")
            super().__init__(name or own_name, model, device, progress)
            self.prompts = prompts_by_role(model.prompts, model.default_prompt_name)
            self.max_tokens = model.max_seq_length
            self.tokenizer, self.d = model.tokenizer, len(model.encode_document("a", show_progress_bar=False))
            return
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

    def encode(self, texts: str | Iterable[str], role: Role | None = None) -> np.ndarray:
        """float32 (n, d). A `role` chooses the prompt, and the route in a model that has one for each."""
        if not is_sentence_transformer(self.model):
            return super().encode(texts, role)
        options = {} if role is None else {"prompt": self._prompt(role), "task": role}
        return self._stack(self._own_vectors(texts, **options))

    def token_vectors(self, texts: str | Iterable[str]) -> Iterator[np.ndarray]:
        """For each text, its float32 token vectors (tokens, d), special tokens included."""
        if is_sentence_transformer(self.model):
            return (rows.float().cpu().numpy() for rows in self._own_vectors(texts, output_value="token_embeddings"))

        def unpadded(ids: torch.Tensor, real: torch.Tensor) -> list[torch.Tensor]:
            states = self._states(ids, real).cpu()
            return [rows[:length] for rows, length in zip(states, real.sum(1).tolist(), strict=True)]

        return self._map_texts(texts, unpadded)

    def _own_vectors(self, texts: str | Iterable[str], **options: Any) -> Iterator[Any]:
        """What sentence-transformers gives for each text."""
        with self._bar(texts, " texts") as bar:
            for window in self._windows(texts):
                yield from self.model.encode(window, show_progress_bar=not bar.disable, **options)
                bar.update(len(window))

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer(texts, truncation=True, max_length=self.max_tokens)["input_ids"]

    def _states(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=ids, attention_mask=real).last_hidden_state.float()

    def _embed(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        return mean_of_tokens(self._states(ids, real), real)


def mean_of_tokens(states: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    """(batch, d) from (batch, tokens, d), leaving out the padding."""
    shares = real / real.sum(1, keepdim=True).clamp(min=1)
    return (shares[:, None] @ states)[:, 0]


def prompts_by_role(prompts: Mapping[Any, str], default_name: str | None) -> dict[Role, str]:
    """A sentence-transformers model's prompt for each role. If it has none for either, its default prompt."""
    named = {role: next(filter(None, map(prompts.get, names)), "") for role, names in PROMPT_NAMES.items()}
    return named if any(named.values()) else dict.fromkeys(named, prompts.get(default_name, ""))
