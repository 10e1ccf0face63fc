"""Encode queries straight from a model's saved weights, without the library that saved them.

Importing open_clip or sentence-transformers and building a model takes seconds, which is most of a single search.
The encoders here map the weights from their file, read only the tower that a query needs, and use no network.
They know only plain CLIP and BERT, and decline a model that has any setting that they do not know.
"""

from adapter.encoders.direct.bert import direct_bert
from adapter.encoders.direct.clip import direct_clip
from adapter.encoders.direct.weights import DirectEncoder


def load_direct_encoder(name: str) -> DirectEncoder | None:
    """An encoder with the vectors of `load_encoder(name)`, or None if the model is unknown or not yet downloaded."""
    return direct_clip(name) or direct_bert(name)
