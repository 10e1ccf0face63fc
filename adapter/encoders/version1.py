"""Encode queries for an index whose documents were encoded by version 1 of the encoders.

Version 1 mean-pooled every sentence-transformers model that had no layers beyond its pooling, and gave every open_clip
checkpoint file OpenAI's preprocessing. A query is comparable with the stored vectors only if it is encoded alike.
"""

import warnings

import numpy as np

from adapter.encoders import ClipEncoder, Encoder, TextEncoder, load_encoder
from adapter.models.loading import is_sentence_transformer, load_transformers, sentence_modules
from adapter.models.open_clip_names import PREPROCESSING, parse_name

PROBE = "A sentence that shows whether two encoders agree."


def load_version1_encoder(model: str) -> Encoder:
    """The encoder that version 1 made of `model`. It warns if today's would give better vectors."""
    encoder = today = load_encoder(model)
    differs = False
    if is_sentence_transformer(today.model):
        right = today.encode(PROBE, "query")[0]
        if sentence_modules(today.name) <= {"Transformer", "Pooling", "Normalize"}:
            encoder = TextEncoder(load_transformers(today.name))
        old = encoder.encode(PROBE)[0]
        differs = old.shape != right.shape or old @ right < 0.9999 * np.linalg.norm(old) * np.linalg.norm(right)
    elif (parts := parse_name(today.name)) and parts.file:
        from open_clip.transform import PreprocessCfg

        settings = today.model.visual.preprocess_cfg
        defaults = {key: getattr(PreprocessCfg, key) for key in PREPROCESSING}
        differs = vars(today.model).pop("preprocessing_error", None) or settings != settings | defaults
        settings.update(defaults)
        encoder = ClipEncoder(today.model, name=today.name)
    if differs:
        warnings.warn(
            f"this index was built without the pooling, prompts or preprocessing that {today.name} calls for, so the "
            "query is encoded in the same way: index the documents again for better results",
            stacklevel=2,
        )
    return encoder
