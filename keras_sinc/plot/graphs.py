"""Figures of graphs."""

from typing import Any

import numpy as np

from keras_sinc.graph import Graph, checks, links
from keras_sinc.graph.fields import Array
from keras_sinc.plot.figures import create_figure, escape_text

_MAX_LAYOUT_NODES = 3000  # a larger spring layout takes minutes and is unreadable
_MAX_ANNOTATED_NODES = 60
_EDGES_PER_PATH = 32


def graph(
    graph: Graph,
    values: Any = None,
    *,
    attention: Any = None,
    positions: Any = None,
    seed: int = 0,
    ax: Any = None,
) -> Any:
    """Plot a graph, with its nodes coloured by their labels or by `values`.

    Args:
        graph: A single graph, with at most 3,000 nodes unless `positions` is set.
        values: A number or class per node `(N,)` or per target `(T,)`. For class scores
            `(N, C)` or `(T, C)`, such as those of `predict`, the argmax is plotted.
        attention: Edge weights `(E,)` or `(E, heads)`, such as those of `GraphModel.attention`.
            Heads are averaged.
        positions: Node coordinates, `(N, 2)`. Defaults to a spring layout.
        seed: The random seed of the spring layout.
        ax: The Matplotlib axes to draw on. Defaults to those of a new figure.

    Returns:
        The Matplotlib figure.

    Example:
        >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2], node_labels=[0, 1, 0])
        >>> figure = ks.plot.graph(graph, positions=[[0, 0], [1, 1], [2, 0]])
    """
    links.check_is_graph(graph)
    values, is_categorical = _get_node_values(graph, values)
    if positions is None:
        positions = compute_layout(graph, seed)
    else:
        positions = checks.validate_features("positions", positions)
        checks.validate_rows("positions", positions, graph.num_nodes, "node")
    if attention is not None:
        attention = checks.validate_features("attention", attention).mean(axis=1)
        checks.validate_rows("attention", attention, graph.num_edges, "edge")
    ax = create_figure(7, 6).subplots() if ax is None else ax
    _draw_edges(ax, graph, positions, attention)

    style = {"s": np.clip(8000 / graph.num_nodes, 6, 160), "zorder": 2}
    has_value = ~np.isnan(values)
    ax.scatter(*positions[~has_value].T, color="lightgray", **style)
    if is_categorical:
        names = dict(enumerate(graph.class_names or ()))
        classes = np.unique(values[has_value]).astype(int)
        for value, color in zip(classes, _get_class_colors(classes), strict=True):
            label = escape_text(names.get(value, value))
            ax.scatter(*positions[values == value].T, color=color, label=label, **style)
        if len(classes):
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    else:
        points = ax.scatter(*positions[has_value].T, c=values[has_value], **style)
        ax.figure.colorbar(points, ax=ax)
    if graph.node_ids is not None and graph.num_nodes <= _MAX_ANNOTATED_NODES:
        for label, xy in zip(map(escape_text, graph.node_ids), positions, strict=True):
            ax.annotate(label, xy, (6, 6), textcoords="offset points", fontsize="small")
    ax.set_axis_off()
    return ax.figure


def _get_node_values(graph: Graph, values: Any) -> tuple[Array, bool]:
    """Return a value per node, NaN where missing, and whether the values are classes."""
    node_values = np.full(graph.num_nodes, np.nan)
    rows: Any = slice(None)
    if values is None:
        if isinstance(graph.node_labels, dict):
            raise ValueError("`graph.node_labels` is a dict. Pass one of its arrays as `values`.")
        values = node_values if graph.node_labels is None else graph.node_labels
    elif graph.targets is not None and len(values) == len(graph.targets):
        rows = graph.targets
    values = checks.validate_numbers("values", values).astype(float)
    checks.validate_rows("values", values, len(node_values[rows]), "node")
    values = values.reshape(len(values), -1)
    argmax = np.where(np.isnan(values).all(axis=1), np.nan, np.nan_to_num(values).argmax(axis=1))
    node_values[rows] = values[:, 0] if values.shape[1] == 1 else argmax
    distinct = np.unique(node_values[~np.isnan(node_values)])
    return node_values, bool(len(distinct) <= 20 and (distinct == np.floor(distinct)).all())


def _get_class_colors(classes: Array) -> Array:
    """Return an RGBA colour per class, consistent across figures for classes 0 to 19."""
    from matplotlib import colormaps

    palette = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    is_in_range = not len(classes) or 0 <= classes.min() <= classes.max() < len(palette)
    return np.asarray(palette[classes] if is_in_range else palette[: len(classes)])


def compute_layout(graph: Graph, seed: int) -> Array:
    """Return the coordinates `(N, 2)` of a spring layout."""
    if graph.num_nodes > _MAX_LAYOUT_NODES:
        raise ValueError(
            f"`graph` must have at most {_MAX_LAYOUT_NODES} nodes for a spring layout. "
            f"Pass `positions`. Received: {graph.num_nodes} nodes."
        )
    import networkx

    nx_graph = networkx.empty_graph(graph.num_nodes)
    nx_graph.add_edges_from(zip(graph.senders.tolist(), graph.receivers.tolist(), strict=True))
    return np.array(list(networkx.spring_layout(nx_graph, seed=seed).values()))


def _draw_edges(ax: Any, graph: Graph, positions: Array, attention: Array | None) -> None:
    from matplotlib.collections import LineCollection

    segments = np.stack([positions[graph.senders], positions[graph.receivers]], axis=1)
    # Matplotlib has a cost per path, so each path has many edges, separated by NaN vertices.
    vertices = np.pad(segments, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan).reshape(-1, 2)
    paths = np.split(vertices, range(3 * _EDGES_PER_PATH, len(vertices), 3 * _EDGES_PER_PATH))
    ax.add_collection(LineCollection(paths, colors="0.8", linewidths=0.7, zorder=0))
    if attention is not None:
        # Draw only the receiver's half, so that an edge and its reverse are both visible.
        segments[:, 0] = segments.mean(axis=1)
        widths = 0.5 + 4 * attention / (np.abs(attention).max(initial=0) or 1)
        lines = LineCollection(
            list(segments), array=attention, cmap="Reds", linewidths=widths, zorder=1
        )
        lines.set_clim(0)
        ax.figure.colorbar(ax.add_collection(lines), ax=ax, label="attention", location="bottom")
