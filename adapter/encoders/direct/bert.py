"""sentence-transformers models that are BERT with mean or CLS pooling, such as MiniLM, e5 and BGE."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer
from torch.nn import functional

from adapter.encoders.base import Role
from adapter.encoders.direct.weights import DirectEncoder, Weights, attention, is_plain, local_file, local_json
from adapter.encoders.text import mean_of_tokens, prompts_by_role

PLAIN_NETWORK = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False, "auto_map": None}
PLAIN_MODULE = {
    "do_lower_case": False,
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
POOLINGS = {"mean": "mean", "cls": "cls", "pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


def direct_bert(name: str) -> "DirectBert | None":
    """The model's encoder, or None if it is not such a model or its files are not on this machine."""
    modules = local_json(name, "modules.json")
    kinds = [module["type"].rsplit(".", 1)[-1] for module in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]) or modules[0]["path"]:
        return None
    network, module, tokens, whole = (
        local_json(name, f"{file}.json")
        for file in ("config", "sentence_bert_config", "tokenizer_config", "config_sentence_transformers")
    )
    weights_file, tokenizer_file = local_file(name, "model.safetensors"), local_file(name, "tokenizer.json")
    pooling = _pooling(local_json(name, f"{modules[1]['path']}/config.json"))
    if not (
        weights_file
        and tokenizer_file
        and pooling
        and network.get("model_type") == "bert"
        and network.keys() >= {"num_hidden_layers", "num_attention_heads"}
        and all(network.get(key, plain) == plain for key, plain in PLAIN_NETWORK.items())
        and is_plain(module, {"max_seq_length"}, **PLAIN_MODULE)
        and tokens.get("tokenizer_class") in ("BertTokenizer", "BertTokenizerFast")
        and tokens.get("truncation_side", "right") == "right"
        and not whole.get("truncate_dim")
    ):
        return None
    weights = Weights(weights_file, network.get("layer_norm_eps", 1e-12))
    table = weights.state_dict().get(DirectBert.token_table)
    if table is None or table.dtype != torch.float32:  # the library computes in the precision of the file
        return None
    positions = len(weights["embeddings.position_embeddings.weight"])
    max_tokens = min(module.get("max_seq_length") or tokens.get("model_max_length", positions), positions)
    tokenizer = _tokenizer(tokenizer_file, tokens, max_tokens)
    encoder = DirectBert(name, weights, network, tokenizer, pooling, normalize="Normalize" in kinds)
    encoder.prompts = prompts_by_role(whole.get("prompts", {}), whole.get("default_prompt_name"))
    return encoder


def _pooling(config: dict[str, Any]) -> str | None:
    """The pooling, if it is "mean" or "cls" alone. Older files have a flag for each mode."""
    flags = [key for key, value in config.items() if key.startswith("pooling_mode_") and value]
    modes = [str(config["pooling_mode"])] if "pooling_mode" in config else flags
    return POOLINGS.get(modes[0]) if len(modes) == 1 and config.get("include_prompt", True) else None


def _tokenizer(file: Path, config: dict[str, Any], max_tokens: int) -> Tokenizer:
    """The saved tokenizer, with the settings that transformers takes from `config` and not from the file."""
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.normalizer = BertNormalizer(
        handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        strip_accents=config.get("strip_accents"),
        lowercase=config.get("do_lower_case", True),
    )
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    return tokenizer


class DirectBert(DirectEncoder):
    """BERT's layers, then the pooling."""

    token_table = "embeddings.word_embeddings.weight"

    def __init__(
        self, name: str, weights: Weights, config: dict[str, Any], tokenizer: Any, pooling: str, normalize: bool
    ) -> None:
        super().__init__(name, weights)
        self._config, self._tokenizer, self._pooling, self._normalize = config, tokenizer, pooling, normalize
        self.d, self.max_tokens = weights[self.token_table].shape[1], tokenizer.truncation["max_length"]

    def encode(self, texts: str | Iterable[str], role: Role | None = None) -> np.ndarray:
        prompt = "" if role is None else self._prompt(role)  # sentence-transformers strips no space after a prompt
        return super().encode(prompt + text for window in self._windows(texts) for text in window)

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        return [self._tokenizer.encode(text).ids for text in texts]

    def _embed(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        w, heads, visible = self.model, self._config["num_attention_heads"], real.bool()[:, None, None]
        x = w[self.token_table][ids] + w["embeddings.token_type_embeddings.weight"][0]
        x = w.norm("embeddings.LayerNorm.", x + w["embeddings.position_embeddings.weight"][: ids.shape[1]])
        for layer in (f"encoder.layer.{i}." for i in range(self._config["num_hidden_layers"])):
            q, k, v = (w.linear(f"{layer}attention.self.{part}.", x) for part in ("query", "key", "value"))
            attended = w.linear(f"{layer}attention.output.dense.", attention(q, k, v, heads=heads, attn_mask=visible))
            x = w.norm(f"{layer}attention.output.LayerNorm.", x + attended)
            hidden = functional.gelu(w.linear(f"{layer}intermediate.dense.", x))
            x = w.norm(f"{layer}output.LayerNorm.", x + w.linear(f"{layer}output.dense.", hidden))
        pooled = x[:, 0] if self._pooling == "cls" else mean_of_tokens(x, real)
        return functional.normalize(pooled) if self._normalize else pooled
