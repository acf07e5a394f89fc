"""The features of a `GraphTensor`'s sets and context: their selection, and their conversion."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_sinc.graph import checks
from keras_sinc.graph.fields import Array, Labels
from keras_sinc.io import encoding, read_options
from keras_sinc.io.encoding import Reference
from keras_sinc.io.tabular.roles import as_list

Names = str | Sequence[str] | None

HIDDEN_STATE = "hidden_state"
ID = "#id"
MASKS = {"train": "#train_masks", "val": "#val_masks", "test": "#test_masks"}
EDGE_FIELDS = ("edge_weights", "edge_times")  # features that are named after a field of `Graph`
_RECEIVERS = ("source", "target", "both")
_LABEL_PATTERN = re.compile("labels?(/.*)?")


class GraphTensorOptions(NamedTuple):
    """The arguments of `from_graph_tensor`, which select the parts of a `GraphTensor` to read."""

    node_set: str | None = None
    edge_set: Names = None
    features: Any = None  # `Names`, or a dict of them by set
    edge_features: Any = None
    graph_features: Names = None
    label: Names = None
    edge_weight: str | None = None
    receiver: str | int | None = None
    like: Reference = None

    def get_options(self) -> dict[str, Any]:
        """Return the arguments that are set, as JSON values."""
        options = self._asdict() | {"receiver": self.get_receiver(), "like": None}
        explicit = {name: value for name, value in options.items() if value is not None}
        return {k: v if isinstance(v, str | dict) else list(v) for k, v in explicit.items()}

    def get_receiver(self) -> str | None:
        """Return `receiver` by name. TF-GNN's `SOURCE` is 0 and its `TARGET` is 1."""
        if self.receiver is None:
            return None
        name = dict[Any, str](enumerate(_RECEIVERS[:2])).get(self.receiver, self.receiver)
        return checks.validate_choice("receiver", name, _RECEIVERS)

    def resolve(self, graph: Any) -> "GraphTensorOptions":
        """Return a copy with defaults from `like`. `graph` is a `GraphTensor` or its spec."""
        options = read_options.get_options(self.like)
        defaults = dict(options.get("graph_tensor", {}))
        if options.get("directed") is False:
            defaults["receiver"] = "both"
        spec = getattr(graph, "spec", graph)
        specs = [spec.context_spec, *spec.node_sets_spec.values()]
        present = {name for piece_spec in specs for name in piece_spec.features_spec}
        if not present.issuperset(as_list(defaults.get("label"))):  # new data may be unlabelled
            del defaults["label"]
        return self._replace(**{k: v for k, v in defaults.items() if getattr(self, k) is None})


class PartSelector:
    """Selects dense tensors. By default it skips text and ragged features, and lists them."""

    def __init__(self, graph: Any, choice: GraphTensorOptions, node_sets: list[str]) -> None:
        self._choice, self._labels, self._skipped = choice, as_list(choice.label), list[str]()
        pieces = [graph.context, *(graph.node_sets[x] for x in node_sets if x in graph.node_sets)]
        for label in self._labels:
            checks.validate_choice("label", label, sorted({x for p in pieces for x in p.features}))

    def select_labels(self, tensors: Mapping[str, Any], set_name: str = "") -> dict[str, Any]:
        """Return those of `tensors` that are labels."""
        names = [name for name in tensors if self._is_label(name)]
        return self._to_dense(tensors, names, "label", bool(self._labels), set_name)

    def select_part(
        self, tensors: Any, argument: str, fields: Sequence[str] = (), set_name: str = ""
    ) -> dict[str, Any]:
        """Return the features that `argument` selects, the labels, and the special `fields`."""
        names = getattr(self._choice, argument)
        names = names.get(set_name) if isinstance(names, Mapping) else names
        if is_explicit := names is not None:
            for name in as_list(names):
                if name in tensors and self._is_label(name):
                    raise ValueError(
                        f"`{argument}` must not include the label. Received: {name!r}."
                    )
                checks.validate_choice(argument, name, sorted(tensors))
        else:
            attribute = argument.replace("features", "feature_names")
            like = None if argument == "graph_features" else self._choice.like
            known, prefix = encoding.get_names(like, attribute) or (), set_name and f"{set_name}."
            known = tuple(x.removeprefix(prefix) for x in known if x.startswith(prefix))
            candidates = {x for x in tensors if x not in fields and not self._is_label(x)}
            names = _get_default_features(candidates, known)
        features = self._to_dense(tensors, as_list(names), argument, is_explicit, set_name)
        return {
            # The index prefix preserves the order, because tf.data sorts dict keys.
            "features": {f"{i:06}{name}": x for i, (name, x) in enumerate(features.items())},
            "labels": {} if argument == "edge_features" else self.select_labels(tensors, set_name),
            "fields": self._to_dense(tensors, [x for x in fields if x in tensors], argument, True),
        }

    def warn_skipped(self) -> None:
        """Name the features that were skipped, unless `like` shows that this is known."""
        if self._skipped and not read_options.get_options(self._choice.like):
            warnings.warn(
                f"These features are not read: {', '.join(self._skipped)}. To use one, convert it "
                "to a dense numeric tensor.",
                stacklevel=4,
            )

    def _is_label(self, name: str) -> bool:
        return name in self._labels if self._labels else bool(_LABEL_PATTERN.fullmatch(name))

    def _to_dense(
        self, tensors: Any, names: list[str], argument: str, is_explicit: bool, set_name: str = ""
    ) -> dict[str, Any]:
        dense = {}
        for name in names:
            value = tensors[name]
            if hasattr(value, "flat_values") and None not in value.shape[1:]:
                value = value.to_tensor()
            is_ragged = hasattr(value, "flat_values")
            kind = "ragged" if is_ragged else "text"
            if not is_ragged and (value.dtype.name != "string" or name == ID):
                dense[name] = value
            elif is_explicit:
                raise ValueError(
                    f"The feature {name!r} is {kind}. Convert it to a dense numeric tensor, or "
                    f"exclude it with `{argument}=`."
                )
            else:
                self._skipped.append(f"{name!r}{set_name and f' of {set_name!r}'} ({kind})")
        return dense


def _get_default_features(present: set[str], known_names: Sequence[str] | None) -> list[str]:
    expected = list(dict.fromkeys(re.sub(r"\[\d+\]$", "", column) for column in known_names or ()))
    if known_names == encoding.CONSTANT_NAMES or (expected and present >= set(expected)):
        return [name for name in expected if name in present]
    if HIDDEN_STATE in present:
        return [HIDDEN_STATE]
    return sorted(n for n in present if not n.startswith("#") and not _LABEL_PATTERN.fullmatch(n))


def get_features(part: Mapping[str, Any]) -> dict[str, Array]:
    """Return the features of one part from `select`, as an ordered dict of matrices."""
    return {
        key[6:]: value.reshape(len(value), int(np.prod(value.shape[1:])))
        for key, value in sorted(part["features"].items())
    }


def concat_features(part: Mapping[str, Any]) -> tuple[Array | None, list[str] | None]:
    """Return a part's feature matrix and column names. `hidden_state` alone has no names."""
    features = get_features(part)
    names = [
        name if values.shape[1] == 1 else f"{name}[{i}]"
        for name, values in features.items()
        for i in range(values.shape[1])
    ]
    if not names:
        return None, None
    joined = np.hstack([checks.validate_finite(name, values) for name, values in features.items()])
    return joined, None if list(features) == [HIDDEN_STATE] else names


def unpack_labels(arrays: Mapping[str, Array], label: Names) -> Labels | None:
    """Return one array, or a dict if `label` is a list or the features have keys."""
    labels = {re.sub("^labels?/", "", name): values for name, values in arrays.items()}
    if len(labels) == 1 and labels.keys() == arrays.keys() and not isinstance(label, list | tuple):
        return next(iter(labels.values()))
    return labels or None


def encode_labels(labels: Labels | None) -> dict[str, Array]:
    """Return the features that `unpack_labels` reads as `labels`."""
    if isinstance(labels, dict):
        return {f"label/{key}": values for key, values in labels.items()}
    return {} if labels is None else {"label": labels}


def encode_ids(parts: Sequence[Any]) -> Array:
    """Return the concatenated ids as integers or, if any is no integer, as strings."""
    joined = [value for part in parts for value in part.tolist()]
    is_int = all(isinstance(value, int | np.integer) for value in joined)
    return np.array(joined, np.int64) if is_int else np.array(list(map(str, joined)))


def decode_ids(fields: Mapping[str, Array]) -> Array | None:
    """Return the ids among the `fields` of a node set, with bytes as text."""
    ids = fields[ID].ravel() if ID in fields else None
    if ids is not None and ids.dtype == object:
        return np.array([text.decode() for text in ids], object)
    return ids
