import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_sinc as ks
from keras_sinc.graph import targets
from keras_sinc.graph.fields import ROW_KINDS

pytestmark = pytest.mark.any_backend


def make_graph_with_all_fields(seed):
    rng = np.random.default_rng(seed)
    node_count, edge_count = rng.integers(3, 7), rng.integers(5)
    graph = ks.Graph(
        rng.normal(size=(node_count, 2)),
        *rng.integers(node_count, size=(2, edge_count)),
        edges=rng.normal(size=(edge_count, 3)),
        edge_types=rng.integers(3, size=edge_count),
        graph_features=rng.normal(size=2),
        node_labels={"a": rng.integers(2, size=node_count), "b": rng.normal(size=(node_count, 2))},
        graph_label=seed,
        node_ids=[f"{seed}:{i}" for i in range(node_count)],
    )
    return graph.with_targets([2, 0], weights=[1, seed]).with_pairs([[0, 2]], hide_edges=False)


GRAPHS = [make_graph_with_all_fields(seed) for seed in range(8)]


@given(st.lists(st.integers(-8, 7), min_size=1, max_size=6))
def test_indexing_returns_original_graphs(index):
    for actual, i in zip(ks.GraphDataset(GRAPHS)[index], index, strict=True):
        for name in (*ROW_KINDS, "node_ids"):
            keras.tree.map_structure(
                lambda a, b: np.testing.assert_array_equal(a, b, strict=True),
                getattr(actual, name),
                getattr(GRAPHS[i], name),
            )


def test_slices_masks_and_invalid_indices():
    graphs = ks.GraphDataset(GRAPHS)
    assert [int(g.graph_label) for g in graphs[6:1:-2]] == [6, 4, 2]
    assert [int(g.graph_label) for g in graphs[np.arange(8) > 5]] == [6, 7]
    with pytest.raises(IndexError, match="8 graphs"):
        graphs[8]
    with pytest.raises(ValueError, match="must select"):
        graphs[3:3]
    with pytest.raises(ValueError, match=r"astype\(bool\)"):
        graphs[np.arange(8) % 2]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (ks.Graph([[1, 2]], [], [], graph_label=0), r"width of `nodes`.*graphs\[1\]"),
        (ks.Graph([[1]], [], []), r"graphs\[1\]` lacks `graph_label`"),
        (ks.Graph([[1]], [], [], graph_label={"a": 1}), "keys of `graph_label`"),
        (ks.Graph([[1]], [], [], graph_label=0, feature_names=["x"]), "feature_names"),
        ("graph", r"graphs\[1\]` must be a `Graph`"),
    ],
)
def test_dataset_rejects_incompatible_graphs(other, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ks.GraphDataset([ks.Graph([[1]], [], [], graph_label=0), other])


def test_dataset_concatenates_compatible_shapes_and_dtypes():
    graphs = ks.GraphDataset(
        [
            ks.Graph([1, 2], [], [], edges=[], node_labels=[0, 1]),
            ks.Graph([3], [0], [0], edges=[[1, 2, 3]], node_labels=[[np.nan]]).with_targets([0]),
        ]
    )
    assert graphs.fields["edges"].shape == (1, 3)
    np.testing.assert_array_equal(graphs.fields["node_labels"], np.float32([0, 1, np.nan]))
    assert targets.get_target_rows(graphs, "node").tolist() == [0, 1, 2]


def test_with_targets_uses_concatenated_indices():
    graphs = ks.GraphDataset([ks.Graph(np.ones(size), [], []) for size in (3, 2, 3)])
    assert [g.targets.tolist() for g in graphs.with_targets([2, 0, 6])] == [[2, 0], [], [1]]
    with pytest.raises(ValueError, match="ordered by graph"):
        graphs.with_targets([6, 0])


def test_validation_split_is_stratified_seeded_and_shuffled():
    graphs = ks.GraphDataset([ks.Graph([i], [], [], graph_label=i >= 80) for i in range(100)])
    (train, _), (val, indices) = targets.split_validation_targets(graphs, "graph", 0.2)
    assert np.bincount(val.fields["graph_label"]).tolist() == [16, 4]
    assert sorted([*train.fields["nodes"].ravel(), *val.fields["nodes"].ravel()]) == [*range(100)]
    assert indices.tolist() == val.fields["nodes"].ravel().tolist()
    assert indices.tolist() == targets.split_validation_targets(graphs, "graph", 0.2)[1][1].tolist()
    assert len(set(np.diff(indices[:16]))) > 1


def test_validation_split_of_single_graph_uses_labelled_targets():
    labels = np.where(np.arange(40) < 10, np.nan, np.arange(40) % 2)
    graph = ks.Graph(np.ones(40), [], [], node_labels=labels)
    graph = graph.with_targets(np.arange(30)[::-1], weights=np.arange(30)[::-1])
    (train, _), (val, _) = targets.split_validation_targets(ks.GraphDataset([graph]), "node", 0.2)
    assert sorted(labels[val[0].targets]) == [0, 0, 1, 1]
    assert sorted([*train[0].targets, *val[0].targets]) == [*range(30)]
    assert val[0].target_weights.tolist() == val[0].targets.tolist()


def make_named_graphs():
    options = {"feature_names": ["a"], "graph_label": 1}
    return [ks.Graph(np.arange(n), [0], [n - 1], edge_weights=[n], **options) for n in (2, 3)]


def test_replace_equals_replacing_each_graph():
    graphs, nodes = make_named_graphs(), np.arange(10).reshape(5, 2)
    original = ks.GraphDataset(graphs)
    fields = {"graph_label": [0.5, 1.5], "graph_features": [[1, 2], [3, 4]]}
    actual = original.replace(nodes=nodes, edge_weights=None, **fields)
    expected = ks.GraphDataset(
        graph.replace(nodes=rows, edge_weights=None, **{k: v[i] for k, v in fields.items()})
        for i, (graph, rows) in enumerate(zip(graphs, np.split(nodes, [2]), strict=True))
    )
    np.testing.assert_equal(actual.fields, expected.fields)
    assert actual.feature_names is None
    np.testing.assert_equal(original.fields, ks.GraphDataset(graphs).fields)


@pytest.mark.parametrize(
    "fields",
    [{"nodes": np.ones(4)}, {"graph_label": [1]}, {"edges": [np.nan, 1]}, {"senders": [1, 1]}],
)
def test_replace_rejects_invalid_fields(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        ks.GraphDataset(make_named_graphs()).replace(**fields)


def test_datasets_concatenate():
    graphs = make_named_graphs()
    dataset = ks.GraphDataset(graphs)
    expected = ks.GraphDataset([*graphs, graphs[1]])
    for actual in dataset + dataset[1:], dataset + graphs[1], ks.GraphDataset([dataset, graphs[1]]):
        np.testing.assert_equal(actual.fields, expected.fields)
        np.testing.assert_equal(actual.origins, expected.origins)
    with pytest.raises(ValueError, match="feature_names"):
        dataset + dataset.replace(feature_names=["b"])
