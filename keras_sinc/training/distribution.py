"""Data-parallel training on several devices and hosts, under `DataParallel` on JAX."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sinc.backend import backend
from keras_sinc.batch.types import EncodedBatch, GraphDict, Tensor
from keras_sinc.data import GraphLoader, NeighborLoader
from keras_sinc.data.shards import ShardedLoader
from keras_sinc.training import keras_compat
from keras_sinc.training.data_adapter import AnyLoader

_REQUIREMENT = "Several devices need the JAX backend and `keras.distribution.DataParallel`"
_STATE_MESSAGE = (
    "A layer changes {!r} in its `call`, where each device sees only its own graphs. On "
    "several devices only `BatchNormalization` may keep state; pass metrics to `compile`."
)


def count_devices(model: keras.Model) -> int:
    """Return the number of shards per batch. Raise for a distribution that would split edges."""
    if api := backend.find_native_distribution(model):
        raise ValueError(f"A `GraphModel` cannot run under `{api}`. {_REQUIREMENT}.")
    if (distribution := keras.distribution.distribution()) is None:
        return 1
    shape = distribution.device_mesh.shape
    is_supported = isinstance(distribution, keras.distribution.DataParallel) and len(shape) == 1
    if not backend.is_stateless or not is_supported:
        raise ValueError(f"{_REQUIREMENT}, with a mesh of one axis.")
    return int(shape[0])


def shard_loader(loader: AnyLoader | None) -> ShardedLoader:
    """Return the batches of `loader`, each reduced to this host's shards."""
    if not (type(loader) is NeighborLoader or (type(loader) is GraphLoader and loader.pad)):
        raise ValueError(
            "On several devices, pass graphs, a padded `GraphLoader`, `to_tf_dataset` or a "
            "`NeighborLoader` to `fit`, `evaluate` or `predict`. Other batches cannot be sharded "
            "without splitting their edges."
        )
    import jax

    sizes = len(loader), loader.graphs.num_nodes, loader.graphs.num_edges
    if backend.count_hosts() > 1 and _has_host_mismatch(loader.seed * loader.shuffle, *sizes):
        raise ValueError(
            "The hosts have different graphs or seeds. Give each the same data and the same "
            "`keras.utils.set_random_seed`; each then takes its shards of every batch."
        )
    distribution = keras.distribution.distribution()
    devices = distribution.device_mesh.backend_mesh.devices
    local = [i for i, device in enumerate(devices) if device.process_index == jax.process_index()]
    stride = distribution.num_data_shards if distribution.auto_shard_dataset else 1
    return ShardedLoader(loader, local, len(devices), stride)


def sum_over_shards(value: Tensor) -> Tensor:
    """Return the sum of `value` over all devices, within `map_shards`."""
    import jax

    return jax.lax.psum(value, keras.distribution.distribution().batch_dim_name)


def map_shards(function: Callable[..., Any], *arguments: Any, replicate: bool = False) -> Any:
    """Apply `function` to each device's rows, and concatenate the results.

    With `replicate`, every device gets the full results, so that each host can read them.
    """
    import jax

    distribution = keras.distribution.distribution()
    spec = jax.sharding.PartitionSpec(distribution.batch_dim_name)
    mesh = distribution.device_mesh.backend_mesh
    mapped = jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    results = mapped(*arguments)
    replicated = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    return jax.lax.with_sharding_constraint(results, replicated) if replicate else results


def call_sharded(model: keras.Model, call: Callable[[GraphDict], Any], x: GraphDict) -> Any:
    """Return `call(x)` for a sharded `x`. State and added losses are those of the full batch."""
    import jax

    layers = keras_compat.flatten_layers(model)
    for layer in layers:
        if not isinstance(layer, keras.Model) and layer.metrics:
            raise ValueError(_STATE_MESSAGE.format(layer.metrics[0].name))
    variables = {id(v): v for v in model.variables}
    seed_ids = set(variables) - {id(v) for v in model.weights}
    norms = [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]
    mutable_ids = seed_ids | {id(v) for layer in norms for v in layer.weights}
    values = {key: variable.value for key, variable in variables.items()}
    shard_losses = []  # kept alive: Keras identifies losses by `id`, which a new one could reuse

    def call_shard(x: EncodedBatch) -> Any:
        device = jax.lax.axis_index(keras.distribution.distribution().batch_dim_name)
        offset = ops.cast(ops.stack([device * 7_368_787, 0]), "uint32")  # decorrelates dropout
        state = [(variables[k], v + offset if k in seed_ids else v) for k, v in values.items()]
        with keras.StatelessScope(state, collect_losses=True) as scope:
            initial = dict(scope.state_mapping)
            outputs = call(x)
        changed = {k: v for k, v in scope.state_mapping.items() if v is not initial.get(k)}
        for key in set(changed) - mutable_ids:
            name = variables[key].path if key in variables else "a metric"
            raise ValueError(_STATE_MESSAGE.format(name))
        shard_losses.extend(scope.losses)
        updates = {k: (v - offset if k in seed_ids else v)[None] for k, v in changed.items()}
        return outputs, jax.lax.stop_gradient(updates), [ops.sum(v)[None] for v in scope.losses]

    outputs, updates, losses = map_shards(call_shard, x)
    for key, update in updates.items():
        variables[key].assign(ops.max(update, axis=0))  # identical on all devices
    for loss in losses:
        model.add_loss(ops.mean(loss))
    return outputs


def add_host_synchronizer(callbacks: Any) -> Any:
    """Return the `callbacks` of `fit`, preceded by a `_HostSynchronizer` on several hosts."""
    if backend.count_hosts() == 1 or isinstance(callbacks, keras.callbacks.CallbackList):
        return callbacks
    return [_HostSynchronizer(), *keras.tree.flatten(callbacks or [])]


class _HostSynchronizer(keras.callbacks.Callback):
    """A callback that keeps hosts at one epoch, and their checkpoints intact if a host fails."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if _has_host_mismatch(epoch):
            raise ValueError(
                f"The hosts resume at different epochs, this one at {epoch}. Copy the latest "
                "backup to all of them."
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # A host failure surfaces only when a result is read, which a checkpoint does after it has
        # truncated its file.
        import jax

        jax.block_until_ready([weight.value for weight in self.model.weights])


def _has_host_mismatch(*values: int) -> bool:
    from jax.experimental import multihost_utils

    return bool(np.ptp(multihost_utils.process_allgather(np.array(values)), axis=0).any())
