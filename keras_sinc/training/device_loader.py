"""Device-resident batches, which minimise the host-to-device transfer of each step."""

import functools
from typing import Any

import keras
import numpy as np

from keras_sinc.backend import backend
from keras_sinc.batch import codec
from keras_sinc.batch.packing import ArrayOps, PackedGraphs
from keras_sinc.batch.types import Batch, Tensor
from keras_sinc.data.loader import GraphLoader
from keras_sinc.graph.fields import Array

_MAX_MEMORY_FRACTION = 1 / 8  # of the accelerator's memory, for one data set


def move_to_device(loader: GraphLoader) -> keras.utils.PyDataset:
    """Return the batches of `loader` for JAX or torch, device-resident where that is faster."""
    if len(loader) == 1:
        return _SingleBatchLoader(loader)
    if (limit := backend.get_accelerator_bytes()) and loader.pad and not loader.use_multiprocessing:
        arrays, layout = _flatten_tables(loader.packed)
        if sum(array.nbytes for array in arrays) <= _MAX_MEMORY_FRACTION * limit:
            return JaxGatherLoader(loader, arrays, layout)
    return loader


class _SingleBatchLoader(keras.utils.PyDataset):
    """A batch that is transferred once. The tiles of a single graph are cached on the graph."""

    def __init__(self, loader: GraphLoader) -> None:
        super().__init__()
        x, *supervision = loader[0]
        if len(loader.graphs) == 1:
            cache = loader.graphs.edge_cache.setdefault("device_tiles", {})
            for key in filter(codec.is_tile_key, x):
                if (cache_key := (key, len(x[key]))) not in cache:
                    cache[cache_key] = keras.ops.convert_to_tensor(x[key])
                x[key] = cache[cache_key]
        self._batch: Batch = keras.tree.map_structure(
            keras.ops.convert_to_tensor, (x, *supervision)
        )

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> Batch:
        return self._batch


class JaxGatherLoader(keras.utils.PyDataset):
    """Tables that are transferred once, so that each step transfers only graph indices."""

    def __init__(self, loader: GraphLoader, arrays: list[Array], layout: tuple[Any, ...]) -> None:
        import jax

        super().__init__()
        self._loader, self.arrays, self.layout = loader, jax.device_put(arrays), layout

    def __len__(self) -> int:
        return len(self._loader)

    def __getitem__(self, index: int) -> Batch:
        batch: Batch = compile_gather()(self.arrays, *self.get_indices(index), self.layout)
        return batch

    def get_indices(self, index: int) -> tuple[Array, tuple[tuple[str, int], ...]]:
        """Return the graph ids and the capacity of the batch at `index`."""
        loader, indices = self._loader, self._loader.get_graph_ids(index)
        # Padded with the index of the empty graph, so that a short batch is not recompiled.
        ids = np.full(loader.batch_size, len(loader.graphs), np.int32)
        ids[: len(indices)] = indices
        return ids, tuple(loader.packed.get_capacity([ids]).items())

    def on_epoch_end(self) -> None:
        """Reshuffle the graphs."""
        self._loader.on_epoch_end()


def _flatten_tables(packed: PackedGraphs) -> tuple[list[Array], tuple[Any, ...]]:
    """Return the arrays of `packed`, and its remaining structure as a hashable layout."""
    import jax

    leaves, tree = jax.tree.flatten(packed)
    constants = tuple(None if isinstance(leaf, np.ndarray) else leaf for leaf in leaves)
    return [leaf for leaf in leaves if isinstance(leaf, np.ndarray)], (tree, constants)


@functools.cache
def compile_gather() -> Any:
    """Return a compiled function of the arrays, the graph ids, the capacity and the layout."""
    import jax
    import jax.numpy as jnp

    def compute_segment_ids(lengths: Tensor, total: int) -> Tensor:
        ends = jnp.cumsum(lengths)
        return jnp.searchsorted(ends, jnp.arange(total), "right", method="scan_unrolled")

    take = functools.partial(jnp.take, axis=0, mode="clip")
    ops = ArrayOps(jnp, jnp.cumsum, jnp.arange, take, compute_segment_ids)

    def gather_batch(arrays: list[Tensor], ids: Tensor, capacity: Any, layout: Any) -> Batch:
        (tree, constants), tensors = layout, iter(arrays)
        packed: PackedGraphs = tree.unflatten(next(tensors) if x is None else x for x in constants)
        return packed.gather_batch(ids, ops, dict(capacity))

    return jax.jit(gather_batch, static_argnums=(2, 3))
