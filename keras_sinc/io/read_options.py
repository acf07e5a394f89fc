"""Reader options that a graph records and that `like=` applies to new data."""

from typing import Any

import numpy as np

from keras_sinc.graph import Graph, GraphDataset, as_dataset
from keras_sinc.io import encoding
from keras_sinc.io.encoding import Reference

_DIRECTION_SAMPLE_SIZE = 256


def get_options(like: Reference) -> dict[str, Any]:
    """Return a copy of `like.read_options`, or an empty dict if `like` is `None`."""
    encoding.get_names(like, "feature_names")  # validates the type of `like`
    return dict(getattr(like, "read_options", {}))


def compute_options(graphs: Graph | GraphDataset) -> dict[str, Any]:
    """Return `graphs.read_options`, with the direction inferred if no reader recorded it."""
    options = dict(graphs.read_options)
    if "directed" not in options and graphs.num_edges:
        dataset = as_dataset(graphs)
        senders, receivers = (dataset.joined_indices(end) for end in ("senders", "receivers"))
        sample = np.random.default_rng(0).integers(len(senders), size=_DIRECTION_SAMPLE_SIZE)
        candidates = np.isin(senders, receivers[sample], kind="table")
        codes = senders[candidates].astype(np.int64) << 32 | receivers[candidates]
        if not np.isin(receivers[sample].astype(np.int64) << 32 | senders[sample], codes).all():
            options["directed"] = True
    return options


def resolve_direction(directed: bool | None, like: Reference) -> bool | None:
    """Return `directed`, defaulting to the direction of `like`, or `None` if neither is set."""
    if directed is not None:
        return bool(directed)
    options = compute_options(like) if isinstance(like, Graph | GraphDataset) else get_options(like)
    return options.get("directed")


def apply_direction(graph: Graph, directed: bool | None, default: bool) -> Graph:
    """Add reverse edges unless `directed`, and record the option. `None` selects `default`."""
    if directed is None and default:
        return graph
    if directed:
        return graph._with_read_options(directed=True)
    undirected = graph.to_undirected()
    if directed is None and undirected.num_edges > graph.num_edges:
        return undirected._with_read_options(mirrored_by_default=True)
    return undirected


def resolve_option(name: str, value: Any, like: Reference) -> Any:
    """Return `value`, or the option `name` of `like` if `value` is `None`."""
    return get_options(like).get(name) if value is None else value
