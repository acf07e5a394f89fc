"""The `keras-sinc` command line as a function. It is implemented in `keras_sinc_cli`."""

from keras_sinc_cli.main import main

__all__ = ["main"]
