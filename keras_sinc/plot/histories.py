"""Figures of training histories."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_sinc.plot.figures import create_figure


def history(history: Any) -> Any:
    """Plot the training and validation curves, with a subplot for the loss and for each metric.

    Args:
        history: The `History` that `fit` returned, or its `history` dict.

    Returns:
        The Matplotlib figure.

    Example:
        >>> figure = ks.plot.history({"loss": [0.9, 0.5], "val_loss": [1.0, 0.7]})
        >>> figure.axes[0].get_ylabel()
        'loss'
    """
    curves = getattr(history, "history", history)
    if not isinstance(curves, Mapping) or not curves:
        raise TypeError(f"`history` must be a non-empty result of `fit`. Received: {curves!r}.")
    names = sorted((n for n in curves if not n.startswith("val_")), key=lambda n: n != "loss")
    figure = create_figure(4.5 * len(names), 3.5)
    for name, ax in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        epochs = np.array(getattr(history, "epoch", range(len(curves[name])))) + 1
        ax.plot(epochs, curves[name], label="training")
        if val_curve := curves.get(f"val_{name}"):
            stride = len(epochs) // len(val_curve)  # `validation_freq`
            ax.plot(epochs[stride - 1 :: stride][: len(val_curve)], val_curve, label="validation")
            ax.legend(frameon=False)
        ax.set(xlabel="epoch", ylabel=name)
    return figure
