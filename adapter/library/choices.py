"""From the options of a run, and those that the library has kept, to its encoding and layout."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from adapter.library.encoding import CLIP, TEXT_MODEL, Encoding, model_of, model_stamp
from adapter.library.layout import Layout, MetricName, StorageName, mask_of_model
from adapter.library.saved import Kind, Library
from adapter.mask import DimensionMask

if TYPE_CHECKING:
    from adapter.encoders import Encoder


@dataclass(frozen=True)
class Options:
    """The options of `lsh-adapter index`. None keeps the library's setting, or else takes the default."""

    model: str | None = None
    query_prompt: str | None = None
    document_prompt: str | None = None
    mask: DimensionMask | None = None
    drop: int | None = None
    rescore: bool | None = None
    metric: MetricName | None = None
    storage: StorageName | None = None
    recall: float | None = None
    column: str | None = None
    encoding: str | None = None
    force: bool = False
    rebuild: bool = False


def _given(**values: Any) -> dict[Any, Any]:
    return {name: value for name, value in values.items() if value is not None}


class Choices:
    """A run's `encoding` and `layout`. They are taken from the library where possible, without loading the model.

    Loading the model can change both, since it may turn out to have other weights than the library's.
    """

    def __init__(self, options: Options, old: Library | None, kind: Kind) -> None:
        self._options, self._old, self._kind = options, old, kind
        self._saved = old.encoding if old else Encoding()
        self._saved_layout = old.layout if old else Layout()
        default = {"images": CLIP, "documents": TEXT_MODEL}.get(kind)
        self._model = options.model or self._model_of_new_mask() or self._saved.model or default
        saved_drop = old.notes.drop if old and not options.mask else None
        self.drop = saved_drop if options.drop is None else options.drop
        self._has_new_drop = self.drop != saved_drop

        if not self._model:
            if options.drop:
                raise ValueError("--drop needs --model, whose weights choose the dimensions")
            if options.query_prompt:
                raise ValueError("--query-prompt needs --model, which encodes the queries")
            self._choose(Encoding(), None if options.drop == 0 else options.mask or self._saved_layout.mask)
        elif self._is_as_saved(self._model):
            self._choose(self._saved, self._saved_layout.mask)
        else:
            self.load_encoder()

    def _has_new_mask(self) -> bool:
        return self._options.mask not in (None, self._saved_layout.mask)

    def _model_of_new_mask(self) -> str | None:
        return model_of(self._options.mask) if self._has_new_mask() and self._kind != "vectors" else None

    def _is_as_saved(self, model: str) -> bool:
        changes = self._has_new_mask() or self._has_new_drop or self._options.rebuild
        return not changes and model_stamp(model) in self._saved.model_stamps

    def _choose(self, encoding: Encoding, mask: DimensionMask | None) -> None:
        options = self._options
        prompts = encoding.prompts | _given(query=options.query_prompt, document=options.document_prompt)
        self.encoding = replace(encoding, prompts=prompts)
        given = _given(rescore=options.rescore, metric=options.metric, storage=options.storage, recall=options.recall)
        self.layout = replace(self._saved_layout, mask=mask, **given)
        self.layout.check()

    def load_encoder(self) -> "Encoder":
        """The encoder, with this run's prompts. It is loaded once."""
        return self._encoder

    @cached_property
    def _encoder(self) -> "Encoder":
        from adapter.encoders import load_encoder

        encoder = load_encoder(model := str(self._model), progress=False)
        encoding = Encoding.of(encoder, model, with_images=self._kind == "images")
        if encoding.has_model_of(self._saved) or encoding.model == self._saved.model:
            encoding = replace(encoding, prompts=encoding.prompts | self._saved.prompts)
        if encoding.has_model_of(self._saved) and set(encoding.model_stamps) <= set(self._saved.model_stamps):
            encoding = replace(encoding, model_stamps=self._saved.model_stamps)  # remember its other name too
        self._choose(encoding, self._mask_for(encoder))
        encoder.prompts = dict(self.encoding.prompts)
        return encoder

    def _mask_for(self, encoder: "Encoder") -> DimensionMask | None:
        if mask := self._options.mask:
            encoder.check_mask(mask)
            return mask
        if not self._has_new_drop:
            mask = self._saved_layout.mask
            if _suits(mask, encoder) if mask else encoder.fingerprint == self._saved.fingerprint:
                return mask
        return mask_of_model(encoder, self.drop, required=bool(self._options.drop))


def _suits(mask: DimensionMask, encoder: "Encoder") -> bool:
    try:
        encoder.check_mask(mask)
    except ValueError:
        return False
    return True
