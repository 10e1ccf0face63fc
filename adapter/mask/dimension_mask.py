"""`DimensionMask`: which dimensions of an embedding to keep."""

import base64
import json
import os
import warnings
from typing import Any, Self

import numpy as np

from adapter.files import local_path, replace_atomically
from adapter.limits import MAX_LENGTH
from adapter.mask.folding import factors_of, fit_fold, fold_of
from adapter.mask.kernels import mask_rows
from adapter.mask.overlap import MAX_WIDTH, Method, as_weights, drop_order, overlaps
from adapter.models import Tower, named_projection, prune, weights_fingerprint
from adapter.validation import as_ids, as_rows, as_vectors, check_values, whole_number

FORMAT = "lsh-adapter mask 1"
MAX_FILE_BYTES = 2**30  # above the largest fold of the widest mask


class DimensionMask:
    """Turns vectors of `d_in` dimensions into vectors of `d_out`. Immutable.

    Build one with `from_model` or `from_weights`, or list the dimensions to drop: `DimensionMask(4, [2])`.
    Two masks are equal when they do the same to every vector, whatever model they name.
    """

    __slots__ = ("_d_in", "_dropped", "_fingerprint", "_fold", "_kept", "_model")

    def __init__(self, d_in: int, dropped: Any, *, model: str | None = None, fingerprint: str | None = None) -> None:
        self._d_in = whole_number(d_in, "d_in", 1, MAX_WIDTH)
        self._dropped = as_ids(dropped, "dropped").copy()
        self._kept = np.setdiff1d(np.arange(self._d_in), self._dropped)
        if len(self._kept) + len(self._dropped) != d_in or not len(self._kept):
            raise ValueError(f"dropped must be distinct dimensions from 0 to {d_in - 1}, and not all of them")
        for name, text in ("model", model), ("fingerprint", fingerprint):
            if not isinstance(text, str | None):
                raise ValueError(f"{name} must be a string or None, got {type(text).__name__}")
        self._dropped.flags.writeable = self._kept.flags.writeable = False
        self._model, self._fingerprint = model, fingerprint
        self._fold = fold_of(np.empty((0, self.d_in + self.d_out)), self.d_in)

    @classmethod
    def from_weights(
        cls, W: Any, drop: int = 100, top_k: int | None = None, method: Method = "overlap", *, model: str | None = None
    ) -> Self:
        """Drop the `drop` outputs of the projection `W` (inputs, outputs) that overlap the others most.

        Warns and drops fewer once no remaining output shares an input with another.
        """
        W = as_weights(W)
        drop = whole_number(drop, "drop", 0, W.shape[1] - 1)
        dropped = drop_order(overlaps(W, top_k, method), drop)
        if len(dropped) < drop:
            warnings.warn(
                f"stopped early, with {len(dropped)} of {drop} dimensions dropped: "
                "no remaining output shares an input with another",
                stacklevel=2,
            )
        return cls(W.shape[1], dropped, model=model, fingerprint=weights_fingerprint(W))

    @classmethod
    def from_model(
        cls,
        model: Any,
        drop: int = 100,
        top_k: int | None = None,
        method: Method = "overlap",
        *,
        tower: Tower | None = None,
    ) -> Self:
        """`from_weights` on the last projection of a loaded model, a model's name or a local checkpoint.

        `tower` is "image" or "text"; by default the image tower, if the model has one.
        """
        name, W = named_projection(model, tower)
        return cls.from_weights(W, drop, top_k, method, model=name)

    @property
    def d_in(self) -> int:
        """The width of whole vectors."""
        return self._d_in

    @property
    def d_out(self) -> int:
        """The width of masked vectors."""
        return len(self._kept)

    @property
    def kept(self) -> np.ndarray:
        """The kept dimensions, ascending."""
        return self._kept

    @property
    def dropped(self) -> np.ndarray:
        """The dropped dimensions, in the order they were dropped."""
        return self._dropped

    @property
    def model(self) -> str | None:
        """The name of the model that the mask was computed from."""
        return self._model

    @property
    def fingerprint(self) -> str | None:
        """Identifies the weights that the mask was computed from, under any name."""
        return self._fingerprint

    @property
    def folded(self) -> bool:
        """Whether the dropped dimensions are folded into the kept ones."""
        return len(self._fold.read) > 0

    def apply(self, x: Any) -> np.ndarray:
        """Mask vectors to store: (n, d_in) to float32 (n, d_out). Each row keeps its length."""
        return self._masked(x, "x", True)

    def apply_query(self, q: Any) -> np.ndarray:
        """Mask queries, so that `apply_query(q) @ apply(x).T` estimates `q @ x.T`."""
        return self._masked(q, "q", not self.folded)

    def _masked(self, x: Any, name: str, rescale: bool) -> np.ndarray:
        rows = as_rows(x, self._d_in, name)
        out = np.empty((len(rows), len(self._kept)), np.float32)
        if not mask_rows(rows, self._kept, *self._fold, rescale, out) < MAX_LENGTH**2 / 2:
            check_values(rows, name)
        return out

    def fold(self, sample: Any) -> Self:
        """A mask that recovers most of what dropping loses, for vectors like `sample` (n, d_in).

        Fit it on the kind of vector that is stored. A few thousand rows are enough.
        """
        fold = fit_fold(as_vectors(sample, self.d_in, "sample"), self._kept, self._dropped)
        mask = type(self)(self.d_in, self._dropped, model=self.model, fingerprint=self.fingerprint)
        mask._fold = fold
        return mask

    def prune(self, model: Any) -> Any:
        """A copy of a loaded model whose projections emit only the kept dimensions."""
        self._refuse_folded("prune")
        return prune(model, self)

    def to_faiss(self, index: Any, *, normalize: bool = True) -> Any:
        """A `faiss.IndexPreTransform` that masks whole vectors for `index`, a FAISS index of width `d_out`.

        FAISS cannot scale a row back to its own length. With `normalize`, masked rows get length 1, which
        is `apply` for unit vectors. For vectors whose lengths matter pass False, and nothing is scaled.
        """
        import faiss

        self._refuse_folded("to_faiss")
        if index.d != self.d_out:
            raise ValueError(f"index must have d={self.d_out}, the mask's d_out, got d={index.d}")
        kept = self._kept.astype(np.int32)
        select = faiss.RemapDimensionsTransform(self.d_in, self.d_out, faiss.swig_ptr(kept))
        if not normalize:
            return faiss.IndexPreTransform(select, index)
        masked = faiss.IndexPreTransform(faiss.NormalizationTransform(self.d_out), index)
        masked.prepend_transform(select)
        return masked

    def _refuse_folded(self, action: str) -> None:
        if self.folded:
            raise ValueError(f"{action} only selects dimensions, so it needs a mask that is not folded")

    def to_dict(self) -> dict[str, Any]:
        """The mask as JSON values. A fold is its two factors side by side, as float16 in Base64."""
        return {
            "format": FORMAT,
            "model": self.model,
            "fingerprint": self.fingerprint,
            "d_in": self.d_in,
            "dropped": self._dropped.tolist(),
            "fold": base64.b64encode(factors_of(self._fold).astype("<f2").tobytes()).decode() or None,
        }

    @classmethod
    def from_dict(cls, content: Any) -> Self:
        """The inverse of `to_dict`. Anything else is a `ValueError`."""
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError(f'a mask is an object whose "format" is "{FORMAT}"')
        if missing := {"model", "fingerprint", "d_in", "dropped", "fold"} - content.keys():
            raise ValueError(f"the mask lacks {', '.join(sorted(missing))}")
        mask = cls(content["d_in"], content["dropped"], model=content["model"], fingerprint=content["fingerprint"])
        if content["fold"] is not None:
            shape = min(mask.d_out, len(mask.dropped)), mask.d_in + mask.d_out
            try:
                factors = np.frombuffer(base64.b64decode(content["fold"], validate=True), "<f2").reshape(shape)
            except (TypeError, ValueError):
                raise ValueError(f"the mask's fold is not {shape} float16 values in Base64") from None
            if not (np.abs(factors) <= 1).all():
                raise ValueError("the mask's fold holds values outside -1 to 1")
            mask._fold = fold_of(factors, mask.d_in)
        return mask

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the mask as a JSON file."""
        with replace_atomically(path) as file:
            file.write(f"{json.dumps(self.to_dict())}\n".encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file written by `save`."""
        try:
            if (file := local_path(path)).stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
            return cls.from_dict(json.loads(file.read_bytes()))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{os.fspath(path)} is not a mask file: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_dict, (self.to_dict(),)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DimensionMask):
            return NotImplemented
        return all(map(np.array_equal, (self._kept, *self._fold), (other._kept, *other._fold)))

    def __hash__(self) -> int:
        return hash((self.d_in, self._kept.tobytes()))

    def __repr__(self) -> str:
        return f"DimensionMask(d_in={self.d_in}, d_out={self.d_out}, folded={self.folded}, model={self.model!r})"
