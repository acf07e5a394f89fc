"""Reuse of padded shapes across calls, so that a loop of `predict` calls compiles few programs."""

from collections.abc import Collection

from keras_sinc.batch.padder import Padder
from keras_sinc.data.loader import GraphLoader

_MAX_EXACT_SHAPES = 3  # such as those of the training, validation and test graphs
_MAX_ROWS = 2**22  # nodes plus edges; above this, padding would cost more than compilation


class ShapeCache:
    """The shapes of one model's unlabelled single batches."""

    def __init__(self) -> None:
        self._exact_shapes: set[tuple[tuple[int, ...], ...]] = set()
        self._padders: dict[frozenset[str], Padder] = {}

    def reuse_shape(self, loader: GraphLoader, fields: Collection[str]) -> None:
        """Pad the only batch of `loader` to an earlier shape, after the first few shapes."""
        if len(loader) > 1 or loader.graphs.num_nodes + loader.graphs.num_edges > _MAX_ROWS:
            return
        shape = tuple(array.shape for _, array in sorted(loader[0][0].items()))
        if shape in self._exact_shapes or len(self._exact_shapes) < _MAX_EXACT_SHAPES:
            self._exact_shapes.add(shape)
            return
        fields = frozenset(fields) & {*loader[0][0]} | {"nodes"}
        loader.repad_batch(self._padders.setdefault(fields, Padder(None, fields)))
