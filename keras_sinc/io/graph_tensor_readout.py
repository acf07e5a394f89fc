"""Conversion of the `_readout` node set of a sampled `GraphTensor` to targets or pairs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_sinc.graph import GraphDataset, checks
from keras_sinc.graph.fields import Array, Labels, map_field

READOUT = "_readout"


def select_readout_edges(graph: Any, node_set: str | None) -> dict[str, Any]:
    """Return for each key a dict from its node set to the node indices and the readout rows."""
    edges = {}
    for name, edge_set in graph.edge_sets.items():
        if name.startswith(f"{READOUT}/"):
            adjacency = edge_set.adjacency
            if node_set not in (None, adjacency.source_name):
                raise ValueError(
                    f"The edge set {name!r} must read out `node_set` ({node_set!r}), because a "
                    f"`Graph` has one node set. Received: {adjacency.source_name!r}."
                )
            indices = adjacency.source, adjacency.target
            edges[name.removeprefix(f"{READOUT}/")] = {adjacency.source_name: indices}
    if len(edges) != 1 and set(edges) != {"source", "target"}:
        raise ValueError(
            f"`{READOUT}` must have one key, such as 'seed', or the keys 'source' and 'target'. "
            f"Received: {sorted(edges)}."
        )
    return edges


def order_roots(readout: Mapping[str, Any]) -> list[tuple[str, Array]]:
    """Return for each key, in sorted order, its node set and the node of each readout row."""
    roots = []
    for key, edges in sorted(readout["edges"].items()):
        ((node_set, (nodes, rows)),) = edges.items()
        if not np.array_equal(np.sort(rows), np.arange(readout["sizes"].sum())):
            raise ValueError(f"`{READOUT}/{key}` must have one edge for each `{READOUT}` node.")
        roots.append((node_set, nodes[rows.argsort()]))
    return roots


def attach_readout(
    graphs: GraphDataset, readout: Mapping[str, Any], labels: Labels | None
) -> GraphDataset:
    """Return `graphs` with the readout's nodes as targets or pairs, and with their `labels`."""
    sizes = readout["sizes"].astype(np.int64)
    columns = [
        checks.validate_indices(READOUT, x, graphs.num_nodes) for _, x in order_roots(readout)
    ]
    roots, graph_ids = np.column_stack(columns), np.repeat(np.arange(len(graphs)), sizes)
    local_roots = (roots - graphs.starts["node"][graph_ids, None]).astype(np.int32)
    if ((local_roots < 0) | (local_roots >= graphs.sizes["node"][graph_ids, None])).any():
        raise ValueError(f"`{READOUT}` has an edge from one component to another.")

    fields: dict[str, Any] = {}
    has_labels = labels is not None or "node_labels" in graphs.fields
    if not has_labels and "graph_label" in graphs.fields and (sizes == 1).all():
        labels, fields["graph_label"] = graphs.fields["graph_label"], None  # the root's label
    if labels is not None:
        labels = checks.validate_labels("label", labels, len(roots), f"`{READOUT}` node")
    if len(columns) == 2:
        fields |= {"pairs": local_roots, "pair_labels": labels}
        return graphs._replace_fields(fields, {"pair": sizes})
    if len(np.unique(roots)) < len(roots):
        raise ValueError(f"`{READOUT}` has a duplicate node, but targets must be unique.")
    extras = {index: extra | {"has_targets": True} for index, extra in graphs.extras.items()}
    fields["targets"] = local_roots[:, 0]
    graphs = graphs._replace_fields(fields, {"target": sizes}, extras=extras)
    if labels is None:
        return graphs
    node_labels = map_field(lambda values: scatter_to_nodes(values, graphs), labels)
    return graphs._replace_fields({"node_labels": node_labels}, {})


def scatter_to_nodes(values: Array, graphs: GraphDataset) -> Array:
    """Scatter per-target `values` to per-node rows, filling the other rows with NaN."""
    rows = np.full((graphs.num_nodes, *values.shape[1:]), np.nan, np.float32)
    rows[graphs.joined_indices("targets")] = values
    return rows


def check_roots_receive(graphs: GraphDataset, receiver: str | None) -> None:
    """Raise if roots only send messages. With an explicit `receiver`, one must receive."""
    roots = graphs.joined_indices("targets" if "targets" in graphs.fields else "pairs").ravel()
    senders, receivers = (graphs.joined_indices(name) for name in ("senders", "receivers"))
    sends, receives = (np.isin(roots, ids[senders != receivers]) for ids in (senders, receivers))
    if (sends & ~receives).any() and (receiver is None or not receives.any()):
        opposite = "target" if receiver == "source" else "source"
        raise ValueError(
            f"{(sends & ~receives).sum()} of {len(roots)} roots in `{READOUT}` have edges, but "
            f"receive no message along them. Pass `receiver={opposite!r}` or `receiver='both'` to "
            "`from_graph_tensor` or `GraphTensorStream`. TF-GNN's samplers point edges away from "
            "the root."
        )
