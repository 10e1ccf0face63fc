"""What every encoder shares: the device, and batches of texts sorted by length."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import length_hint
from typing import Any, Literal

import numpy as np
import torch
from tqdm.auto import tqdm

from adapter.mask import DimensionMask
from adapter.models import check_mask, weights_fingerprint
from adapter.validation import as_array, one_of

Role = Literal["query", "document"]

WINDOW = 8192  # texts read and sorted together
CPU_BATCH_TOKENS = 1024  # larger batches fall out of the cache
GPU_BATCH_TOKENS = 32_768
CHARACTERS_PER_TOKEN = 64  # far more than real text has: what lies beyond is not worth tokenising


def chunks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Lists of `size` items, read as they are needed. The last may be shorter."""
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, size)), [])


class Encoder:
    """A model in evaluation mode on `device`: by default a GPU, if there is one.

    `progress=None` shows progress bars on a terminal only.
    """

    d: int
    max_tokens: int

    def __init__(self, name: str, model: Any, device: str | None, progress: bool | None) -> None:
        found = torch.accelerator.current_accelerator(check_available=True)
        self.name = name
        self.device = torch.device(device or found or "cpu")
        self.model = model.to(self.device).eval()
        self.progress = progress
        self.prompts: dict[Role, str] = {"query": "", "document": ""}

    def encode(self, texts: str | Iterable[str], role: Role | None = None) -> np.ndarray:
        """float32 (n, d). Long texts are truncated. `texts` can be an open file.

        With a `role`, each text is encoded after `self.prompts[role]`.
        """
        prompt = "" if role is None else self._prompt(role)
        return self._stack(self._map_texts(texts, lambda ids, real: self._embed(ids, real).float().cpu(), prompt))

    @property
    def fingerprint(self) -> str:
        """Identifies the weights, so that a saved index can tell when its model has changed."""
        tables = (m.weight for m in self.model.modules() if isinstance(m, torch.nn.Embedding | torch.nn.EmbeddingBag))
        table = next(chain(tables, self.model.parameters()))
        return weights_fingerprint(as_array(table, "weights"))

    def check_mask(self, mask: DimensionMask) -> None:
        """Refuse a mask that was computed from another model."""
        check_mask(mask, self.model, self.name)
        if mask.d_in != self.d:
            raise ValueError(f"the mask takes {mask.d_in} dimensions, and {self.name} emits {self.d}")

    def _prompt(self, role: Role) -> str:
        one_of(role, "role", tuple(self.prompts))
        return self.prompts[role]

    def _tokenise(self, texts: list[str]) -> Sequence[Sequence[int]]:
        raise NotImplementedError

    def _embed(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        """(batch, d) from token ids padded on the right; `real` is 0 at the padding."""
        raise NotImplementedError

    def _stack(self, rows: Iterable[np.ndarray]) -> np.ndarray:
        return np.fromiter(rows, np.dtype((np.float32, (self.d,))))

    def _bar(self, items: Iterable[Any], unit: str) -> tqdm:
        hide = None if self.progress is None else not self.progress
        return tqdm(desc="Encoding", total=length_hint(items) or None, unit=unit, disable=hide, delay=0.5)

    def _windows(self, texts: str | Iterable[str]) -> Iterator[list[str]]:
        for window in chunks([texts] if isinstance(texts, str) else texts, WINDOW):
            for text in window:
                if not isinstance(text, str):
                    raise ValueError(f"texts must be strings, got {text!r:.60}")
            yield window

    def _map_texts(
        self,
        texts: str | Iterable[str],
        run: Callable[[torch.Tensor, torch.Tensor], Iterable[torch.Tensor]],
        prompt: str = "",
    ) -> Iterator[np.ndarray]:
        """`run`'s result for each text, in the order of `texts`."""
        budget = CPU_BATCH_TOKENS if self.device.type == "cpu" else GPU_BATCH_TOKENS
        with self._bar(texts, " texts") as bar:
            for window in self._windows(texts):
                tokens = self._tokenise([prompt + t.strip()[: self.max_tokens * CHARACTERS_PER_TOKEN] for t in window])
                order = sorted(range(len(tokens)), key=lambda i: -len(tokens[i]))
                results: dict[int, np.ndarray] = {}
                while len(results) < len(order):
                    longest = max(1, len(tokens[order[len(results)]]))
                    batch = order[len(results) : len(results) + max(1, budget // longest)]
                    ids, real = np.zeros((2, len(batch), longest), np.int64)
                    for row, i in enumerate(batch):
                        ids[row, : len(tokens[i])], real[row, : len(tokens[i])] = tokens[i], 1
                    with torch.inference_mode():
                        output = run(*(torch.from_numpy(array).to(self.device) for array in (ids, real)))
                    results.update(zip(batch, (row.numpy() for row in output), strict=True))
                    bar.update(len(batch))
                yield from (results[i] for i in range(len(tokens)))
