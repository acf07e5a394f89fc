"""Generated and published data sets."""

from keras_sinc.datasets.published import load
from keras_sinc.datasets.signature import unique_signature

__all__ = ["load", "unique_signature"]
