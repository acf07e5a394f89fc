"""Figures of explanations."""

import dataclasses
import io
from typing import Any

import numpy as np
from scipy import sparse

from keras_sinc.graph import Graph, HeteroGraph, checks
from keras_sinc.graph.fields import Array, encode_unordered_pairs
from keras_sinc.graph.hetero import unwrap_graph
from keras_sinc.inference.explanation import Explanation
from keras_sinc.io import smiles
from keras_sinc.plot.figures import create_figure, escape_text
from keras_sinc.plot.graphs import compute_layout

_FEATURE_COUNT = 12
_COLORMAP = "coolwarm"
_IMAGE_SIZE = (900, 700)


def explanation(explanation: Explanation, *, max_edges: int = 40, seed: int = 0) -> Any:
    """Plot the scores of nodes and edges, and beside them those of the leading features.

    Red raises the output, and blue lowers it. The scores of an edge and its reverse are added.
    A graph from `from_smiles` is drawn whole, as a molecule.

    Args:
        explanation: The result of `GraphModel.explain`.
        max_edges: How many links to draw, by absolute score. Target nodes have a black outline.
        seed: The random seed of the spring layout.

    Returns:
        The Matplotlib figure.

    Example:
        >>> graph = ks.Graph(np.eye(3), [0, 1], [1, 2])
        >>> figure = ks.plot.explanation(ks.GNN(1, units=4, depth=1).explain(graph, 2, steps=4))
    """
    from matplotlib import cm, colors

    if not isinstance(explanation, Explanation):
        raise TypeError(f"`explanation` must come from `explain`. Received: {type(explanation)}.")
    explanation = _merge_sets(explanation)
    graph: Any = explanation.graph
    rows = np.flatnonzero(explanation.edges)
    codes = encode_unordered_pairs(graph.senders[rows], graph.receivers[rows])
    codes, link_ids = np.unique(codes, return_inverse=True)
    scores = np.bincount(link_ids, explanation.edges[rows], len(codes))
    links = np.column_stack(np.divmod(codes, 2**32))
    limit = np.abs(np.concatenate([scores, explanation.nodes])).max() or 1
    palette = cm.ScalarMappable(colors.Normalize(-limit, limit), _COLORMAP)
    figure = create_figure(11, 5.5)
    graph_ax, feature_ax = figure.subplots(1, 2, width_ratios=(5, 2))
    if smiles.has_molecule_features(graph):
        _draw_molecule(graph_ax, explanation, links, scores, palette)
    else:
        top = np.argsort(-np.abs(scores))[: checks.validate_count("max_edges", max_edges)]
        _draw_links(graph_ax, explanation, links[top], scores[top], palette, seed)
    graph_ax.set_axis_off()
    figure.colorbar(palette, ax=graph_ax, label="score", location="bottom", shrink=0.6)
    name = explanation.class_name
    subject = f"output {explanation.output}" if name is None else f"class{escape_text(name)}"
    graph_ax.set_title(f"{subject}: {explanation.value:.3g}")
    features = explanation.features
    if len(features) == 1:  # such as the constant of a graph without features
        feature_ax.remove()
        return figure
    top = np.argsort(np.abs(features))[-_FEATURE_COUNT:]
    names = graph.feature_names or range(len(features))
    bar_colors = palette.to_rgba(0.8 * limit * np.sign(features[top]))
    feature_ax.barh(range(len(top)), features[top], color=bar_colors)
    feature_ax.set_yticks(range(len(top)), [escape_text(names[i]) for i in top])
    feature_ax.set_xlabel("score of the feature")
    return figure


def _merge_sets(explanation: Explanation) -> Explanation:
    """Return the explanation of a `HeteroGraph` as that of one graph, with ids `"set id"`."""
    if not isinstance(graph := explanation.graph, HeteroGraph):
        return explanation
    joined, sets = unwrap_graph(graph), graph.node_sets
    ids = [f"{name} {x}" for name, nodes in sets.items() for x in nodes.get_ids().tolist()]
    matrices = [explanation.node_features[name] for name in sets]
    names = [
        f"{name}.{column}"
        for (name, nodes), matrix in zip(sets.items(), matrices, strict=True)
        for column in nodes.feature_names or range(matrix.shape[1])
    ]
    nodes = explanation.target_nodes
    if len(nodes):
        is_pair, ranges = len(nodes) == 2, joined.sets.ranges
        nodes = nodes + (
            joined.sets.get_pair_offsets() if is_pair else ranges[graph.node_set].start
        )
    return dataclasses.replace(
        explanation,
        graph=joined._with_fields({"node_ids": np.array(ids), "feature_names": tuple(names)}),
        target_nodes=nodes,
        edges=np.concatenate([np.zeros(0), *(explanation.edges[name] for name in graph.edge_sets)]),
        node_features=sparse.csr_array(sparse.block_diag(matrices)),
    )


def _draw_links(
    ax: Any, explanation: Explanation, links: Array, scores: Array, palette: Any, seed: int
) -> None:
    from matplotlib.collections import LineCollection

    node_scores, ids = explanation.nodes, unwrap_graph(explanation.graph).node_ids
    nodes = np.union1d(links, [*explanation.target_nodes, np.abs(node_scores).argmax()])
    links = np.searchsorted(nodes, links)
    positions = compute_layout(Graph(np.ones((len(nodes), 1)), *links.T), seed)
    widths = 1 + 5 * np.abs(scores) / palette.norm.vmax
    segments = list(positions[links])
    ax.add_collection(LineCollection(segments, colors=palette.to_rgba(scores), linewidths=widths))
    outlines = np.where(np.isin(nodes, explanation.target_nodes), "black", "0.7")
    ax.scatter(
        *positions.T, 180, palette.to_rgba(node_scores[nodes]), edgecolors=outlines, zorder=3
    )
    for label, xy in zip(nodes if ids is None else ids[nodes], positions, strict=True):
        ax.annotate(escape_text(label), xy, (6, 6), textcoords="offset points", fontsize="small")


def _draw_molecule(
    ax: Any, explanation: Explanation, links: Array, scores: Array, palette: Any
) -> None:
    from matplotlib import image
    from rdkit.Chem.Draw import rdMolDraw2D

    molecule = smiles.rebuild_molecule(unwrap_graph(explanation.graph))
    bond_ids = [molecule.GetBondBetweenAtoms(*link).GetIdx() for link in links.tolist()]
    atoms = dict(enumerate(map(tuple, palette.to_rgba(explanation.nodes).tolist())))
    bonds = dict(zip(bond_ids, map(tuple, palette.to_rgba(scores).tolist()), strict=True))
    drawer: Any = rdMolDraw2D.MolDraw2DCairo(*_IMAGE_SIZE)
    drawer.drawOptions().useBWAtomPalette()
    drawer.DrawMolecule(molecule, list(atoms), list(bonds), atoms, bonds)
    drawer.FinishDrawing()
    ax.imshow(image.imread(io.BytesIO(drawer.GetDrawingText())))
