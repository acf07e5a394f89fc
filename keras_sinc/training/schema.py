"""The schema of the graphs that a model was built for and trained on."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from keras_sinc.batch.types import EncodedBatch, GraphDict, list_model_keys
from keras_sinc.graph import GraphDataset
from keras_sinc.graph.fields import NAME_FIELDS, Array, split_key
from keras_sinc.graph.sets import SetSchema
from keras_sinc.graph.vocabulary import NodeVocabulary
from keras_sinc.io.read_options import compute_options

LABEL_OPTIONS = ("label", "edge_label", "regression", "unlabelled")  # among the read options
PREBUILT_BATCH_MESSAGE = (
    "A model with `node_embeddings` matches nodes by id, which batches lack. Pass graphs or a "
    "loader to `fit`, `evaluate` or `predict`."
)
_ADVICE = {"edge_ages": " They come from `edge_times`, which the training graphs had."}


@dataclasses.dataclass
class Schema:
    """The fields that a model reads, and the names that its columns and classes have."""

    shapes: dict[str, list[int]] = dataclasses.field(default_factory=dict)  # of one row
    counts: dict[str, int] = dataclasses.field(default_factory=dict)  # of categories and types
    reads: tuple[str, ...] | None = None  # `None`: all fields of the graphs
    names: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)  # by name field
    read_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    needs_pairs: bool = False
    sets: SetSchema | None = None  # for heterogeneous graphs
    vocabulary: NodeVocabulary | None = None  # of the learned node embeddings

    def is_required(self, name: str) -> bool:
        """Return whether graphs must have this field. `graph_sizes` defaults to one graph."""
        optional = ("graph_sizes",) if self.needs_pairs else ("graph_sizes", "pairs")
        return name in (self.reads or ()) and split_key(name)[1] not in optional

    @property
    def topology(self) -> SetSchema:
        """The sets; for homogeneous graphs, one unnamed node set and one unnamed edge set."""
        return self.sets or SetSchema(("",), {"": ("", "")}, "", "")

    def match_sets(self, graphs: GraphDataset, levels: Collection[str]) -> None:
        """Adopt the sets of the first `graphs`, and raise if those of later ones differ."""
        actual = graphs.set_schema
        expected = self.sets if self.sets or self.shapes else actual
        if (actual and actual[:2]) != (expected and expected[:2]):
            texts = [f"the sets {s[0]} and {s[1]}" if s else "`Graph`s" for s in (expected, actual)]
            raise ValueError(f"The model was built for {texts[0]}. Received: {texts[1]}.")
        if actual is None or expected is None:
            return
        names: dict[str, Any] = {"node_set": None, "edge_set": None}
        for level, key in ("node", "node_set"), ("pair", "edge_set"):
            if level in levels:
                names[key] = getattr(expected, key) or getattr(actual, key)
                if getattr(actual, key) not in (None, names[key]):
                    raise ValueError(
                        f"The model predicts for `{key}={names[key]!r}`. "
                        f"Received: {getattr(actual, key)!r}."
                    )
        self.sets = expected._replace(**names)

    def select_fields(self, graph: GraphDict) -> EncodedBatch:
        """Return the fields that the model reads. Raise if one is missing or has another width."""
        unread = set(graph) - set(graph if self.reads is None else self.reads)
        if any(split_key(key)[1] == "edge_weights" for key in unread):
            raise ValueError(
                "The graphs have `edge_weights`, which this model would ignore. Drop them with "
                "`graph.replace(edge_weights=None)`, or build a model that reads them, as "
                "`GraphInput(..., edge_weights=True)` does."
            )
        if self.vocabulary is not None and all("embedding_rows" not in key for key in graph):
            raise ValueError(PREBUILT_BATCH_MESSAGE)
        for name in self.reads or ():
            if name not in graph and self.is_required(name):
                advice = _ADVICE.get(split_key(name)[1], "")
                raise ValueError(
                    f"This model reads `{name}`, which the graphs do not have.{advice}"
                )
        fields = {name: graph[name] for name in self.reads or graph if name in graph}
        shapes = {name: list(fields[name].shape[1:]) for name in list_model_keys(fields)}
        for name in set(shapes) & set(self.shapes):
            if shapes[name] != self.shapes[name] and None not in shapes[name]:
                raise ValueError(
                    f"`{name}` must have the feature width that the model was built for, "
                    f"{tuple(self.shapes[name])}. Received: rows of shape {tuple(shapes[name])}."
                )
        self.shapes = self.shapes or shapes
        return fields

    def check_values(self, fields: Mapping[str, Array]) -> None:
        """Raise `ValueError` for a node category or an edge type that exceeds `counts`."""
        for name, count in self.counts.items():
            if name in fields and fields[name].max(initial=0) >= count:
                raise ValueError(
                    f"The model was built for {count} values of `{name}`, from 0 to {count - 1}. "
                    f"Build it with a larger `num_{name}`, or `GraphInput(..., {name}=...)`. "
                    f"Received: {fields[name].max()}."
                )

    def check_names(self, graphs: GraphDataset, labelled: bool) -> None:
        """Raise `ValueError` if the columns, classes or edge directions differ from training."""
        for field, expected in self.names.items():
            actual = getattr(graphs, field)
            if actual not in (None, expected) and (labelled or field != "class_names"):
                raise ValueError(
                    f"The graphs' `{field}` differ from those that the model was trained on. Read "
                    f"them with `like=model`. Received: {_describe_difference(expected, actual)}."
                )
        if self.read_options.get("directed") and graphs.read_options.get("mirrored_by_default"):
            raise ValueError(
                "The model was trained on directed edges, but these graphs were read with the "
                "default, which adds reverse edges. Read them with `like=model`, or pass "
                "`directed=`."
            )

    def record_names(self, graphs: GraphDataset) -> None:
        """Store the names and the read options of the first training data that has any."""
        self.read_options = self.read_options or compute_options(graphs)
        if not self.read_options.keys() & LABEL_OPTIONS:  # as after `GNN.with_head`
            self.read_options |= {
                k: v for k, v in graphs.read_options.items() if k in LABEL_OPTIONS
            }
        names = {field: getattr(graphs, field) for field in NAME_FIELDS}
        self.names = {field: values for field, values in names.items() if values} | self.names


def _describe_difference(expected: tuple[str, ...], actual: tuple[str, ...]) -> str:
    for index, (expected_name, name) in enumerate(zip(expected, actual, strict=False)):
        if name != expected_name:
            return f"{name!r}, not {expected_name!r}, at index {index}"
    return f"{len(actual)} names, not {len(expected)}"
