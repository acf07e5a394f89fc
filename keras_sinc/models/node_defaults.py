"""The settings that a node-level `GNN` derives from its first training data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_sinc.graph import GraphDataset, targets
from keras_sinc.graph.fields import get_arrays, is_labelled
from keras_sinc.training import smoothing_probe

_MAX_LABEL_COUNT = 20_000  # with more, the blocks learn to smooth by themselves
MIN_DROPOUT_WIDTH = 128  # fewer features are rarely redundant
# The input dropout for up to this many labels per feature.
_INPUT_DROPOUTS = ((1, 0.8), (8, 0.5))


class NodeSettings(NamedTuple):
    """Values for the arguments of `GNN` with these names."""

    input_dropout: float = 0.0
    smoothing: float = 0.0


class SettingsStore(keras.layers.Layer):
    """`NodeSettings` as a weight, so that every way of copying weights also copies them.

    Args:
        on_load: Called after a file has set the weight.
    """

    def __init__(self, on_load: Callable[[], None], **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self._on_load = on_load

    def build(self, input_shape: Any = None) -> None:
        """Create `values`, which are negative until they have been selected."""
        initializer = keras.initializers.Constant(-1.0)
        self.values = self.add_weight((len(NodeSettings._fields),), initializer, trainable=False)

    def get_settings(self) -> NodeSettings | None:
        """Return the selected settings, or `None` before the first `fit`."""
        values = self.values.numpy().astype(float).round(6)
        return None if values.min() < 0 else NodeSettings(*values.tolist())

    def load_own_variables(self, store: Any) -> None:
        """Load the variables. Formats 1 and 2 have none, and keep zeros in later training too."""
        super().load_own_variables(store if len(store.keys()) else {"0": np.array(NodeSettings())})
        self._on_load()


def select_settings(
    graphs: GraphDataset | None, are_classes: bool, hops: int, scale: smoothing_probe.Scale
) -> NodeSettings:
    """Return the settings for the training `graphs`; zeros for a stream, which has none.

    Args:
        graphs: The training graphs.
        are_classes: Whether the labels are class indices.
        hops: The number of times that the model would smooth; 0 skips that decision.
        scale: The model's feature scaling.
    """
    if graphs is None or (field := targets.get_row_labels(graphs, "node")) is None:
        return NodeSettings()
    labels = get_arrays(field)[0]
    rows, width = np.flatnonzero(is_labelled(labels)), graphs.fields["nodes"].shape[1]
    if (layout := graphs.extras.get(0, {}).get("sets")) is not None:
        tables = (x.features for x in layout.node_sets.values() if x.features is not None)
        width = max((table.shape[1] for table in tables), default=1)
    rates = [rate for ratio, rate in _INPUT_DROPOUTS if len(rows) <= ratio * width]
    settings = NodeSettings(max(rates, default=0.0) if width >= MIN_DROPOUT_WIDTH else 0.0)
    if len(rows) > _MAX_LABEL_COUNT:
        return settings
    labels = labels[rows].ravel() if are_classes else labels[rows].reshape(len(rows), -1)
    smoothing = smoothing_probe.select_smoothing(graphs, rows, labels, hops, scale)
    return settings._replace(smoothing=smoothing)
