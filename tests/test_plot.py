import io

import numpy as np
import pytest
from matplotlib import pyplot

import keras_sinc as ks

pytestmark = pytest.mark.any_backend

POSITIONS = np.array([[0, 0], [2, 0], [0, 2.0]])
GRAPH = ks.Graph(
    np.ones(3),
    [0, 1],
    [1, 2],
    node_labels=[1, np.nan, 0],
    node_ids=["$\\a$", "b", "c"],
    class_names=["_low", "high"],
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def get_points_by_class(figure):
    figure.savefig(io.BytesIO())
    handles, names = figure.axes[0].get_legend_handles_labels()
    return {name.strip(): h.get_offsets().tolist() for name, h in zip(names, handles, strict=True)}


def test_graph_colors_nodes_by_labels_or_values():
    assert get_points_by_class(ks.plot.graph(GRAPH, positions=POSITIONS)) == {
        "_low": [[0, 2]],
        "high": [[0, 0]],
    }
    figure = ks.plot.graph(GRAPH.with_targets([2, 1]), [[0.1, 3], [2, -1]], positions=POSITIONS)
    assert get_points_by_class(figure) == {"_low": [[2, 0]], "high": [[0, 2]]}
    points = ks.plot.graph(GRAPH, [0.5, 0.25, 1]).axes[0].collections[-1]
    assert points.get_array().tolist() == [0.5, 0.25, 1]


def test_graph_draws_attention_on_receiver_half_of_edges():
    figure = ks.plot.graph(GRAPH, attention=[[1, 0], [0.25, 0.25]], positions=POSITIONS)
    lines = figure.axes[0].collections[1]
    assert lines.get_array().tolist() == [0.5, 0.25]
    assert lines.get_segments()[0].tolist() == [[1, 0], [2, 0]]
    with pytest.raises(ValueError, match="`attention` must have one row per edge"):
        ks.plot.graph(GRAPH, attention=[1])
    with pytest.raises(ValueError, match="at most 3000 nodes"):
        ks.plot.graph(ks.Graph(np.ones(3001), [], []))


def test_history_plots_loss_first_and_aligns_validation_epochs():
    figure = ks.plot.history({"auc": [1, 2, 3, 4], "loss": [4, 3, 2, 1], "val_loss": [5, 6]})
    assert [ax.get_ylabel() for ax in figure.axes] == ["loss", "auc"]
    assert figure.axes[0].lines[1].get_xydata().tolist() == [[2, 5], [4, 6]]


@pytest.mark.parametrize("edge_count", [0, 32, 70])
def test_graph_draws_each_edge_as_a_separate_segment(edge_count):
    edges = np.random.default_rng(0).integers(3, size=(edge_count, 2))
    figure = ks.plot.graph(ks.Graph(np.eye(3), *edges.T), positions=POSITIONS)
    figure.savefig(io.BytesIO())
    paths = figure.axes[0].collections[0].get_paths()
    vertices = np.concatenate([path.vertices for path in paths]).reshape(-1, 3, 2)
    np.testing.assert_array_equal(vertices[:, :2], np.array(POSITIONS)[edges])
    assert np.isnan(vertices[:, 2]).all()
