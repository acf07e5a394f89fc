"""Batches of heterogeneous graphs: the rows of joined graphs, separated by set again."""

from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np

from keras_sinc.batch import packing
from keras_sinc.batch.graph_batch import FullDegrees
from keras_sinc.batch.packing import Table
from keras_sinc.batch.set_padding import SetBatch, SetPadder, map_tables
from keras_sinc.batch.types import Batch
from keras_sinc.graph import GraphDataset, joining, targets
from keras_sinc.graph.dataset import add_edge_ages
from keras_sinc.graph.fields import Array, Labels, concatenate_ranges, join_key
from keras_sinc.graph.sets import SetSchema
from keras_sinc.graph.targets import LevelSpec


class SetPacker:
    """A data set of `HeteroGraph`s, with the methods of `PackedGraphs` that `GraphLoader` calls.

    Args:
        graphs: The graphs.
        level: The level of the labels.
        sample_weight: A weight per target.
        padder: Without one, batches are unpadded.
    """

    def __init__(
        self,
        graphs: GraphDataset,
        level: LevelSpec | None,
        sample_weight: Any = None,
        padder: SetPadder | None = None,
    ) -> None:
        self._graphs, self._padder = add_edge_ages(graphs), padder
        self._schema = cast(SetSchema, graphs.set_schema)
        self._supervision = packing.pack_supervision(graphs, level or {}, sample_weight, pad=False)
        self._ranks = None
        if "targets" in graphs.fields:
            rows = targets.get_target_rows(graphs, "node")
            self._ranks = np.full(graphs.num_nodes, -1, np.int32)
            self._ranks[rows] = np.arange(len(rows))

    def gather_batch(self, ids: Array) -> Batch:
        """Return the batch of the graphs `ids`."""
        batch = self.gather_sets(ids)
        return batch.to_unpadded() if self._padder is None else self._padder.pad_batches([batch])[0]

    def with_shard_size(self, graph_count: int) -> Self:
        """Return this packer, whose padder fits any group of graphs."""
        return self

    def gather_shards(self, groups: Sequence[Array], indices: Sequence[int]) -> list[Batch]:
        """Return the `groups` of graphs at `indices` as batches, in a shape that fits them all."""
        padder = cast(SetPadder, self._padder)
        return padder.pad_batches([self.gather_sets(ids) for ids in groups], indices)

    def get_labels(self) -> Labels | None:
        """Return the labels of all batches, if there are any."""
        tables = self._supervision
        return cast(Labels, map_tables(lambda table: table.values, tables[0])) if tables else None

    def gather_sets(
        self,
        ids: Array,
        first_id: int = 0,
        full_degrees: Sequence[FullDegrees] | None = None,
        hop_nodes: Sequence[int] = (),
    ) -> SetBatch:
        """Return the graphs `ids`, unpadded. Only a `Sample` has the last two arguments."""
        graphs, fields, schema = self._graphs, self._graphs.fields, self._schema
        sizes = {kind: size[ids] for kind, size in graphs.sizes.items()}
        rows = {kind: concatenate_ranges(graphs.starts[kind][ids], sizes[kind]) for kind in sizes}
        owners = {kind: np.repeat(np.arange(len(ids)), sizes[kind]) for kind in sizes}
        node_offsets = np.cumsum(sizes["node"]) - sizes["node"]
        layouts = [graphs.extras[i]["sets"] for i in ids.tolist() or [0]]

        def gather_field(kind: str, name: str, field: str, selected: Array) -> Array | None:
            tables = [getattr(getattr(x, f"{kind}_sets")[name], field) for x in layouts]
            if tables[0] is None:
                return None
            bounds = owners[kind][selected].searchsorted(np.arange(1, len(ids)))
            parts = np.split(fields[f"{kind}_set_rows"][rows[kind][selected]], bounds)
            arrays = [table[part] for table, part in zip(tables, parts, strict=True)]
            return np.asarray(np.concatenate(arrays) if arrays[1:] else arrays[0], np.float32)

        x: dict[str, Any] = {"pairs": np.zeros((0, 2), np.int32)}
        local = np.zeros(len(rows["node"]), np.int32)  # each node's row within its set
        members = _group_rows(fields["node_categories"][rows["node"]], schema.node_sets)
        for name, selected in members.items():
            local[selected] = np.arange(len(selected))
            features = gather_field("node", name, "features", selected)
            values = {"nodes": np.ones((len(selected), 1), "f4") if features is None else features}
            counts = np.bincount(owners["node"][selected], minlength=len(ids))
            values["graph_sizes"] = counts.astype(np.int32)
            if "embedding_rows" in fields:
                values["embedding_rows"] = fields["embedding_rows"][rows["node"][selected]]
            x |= {join_key(name, field): array for field, array in values.items()}

        edge_groups = _group_rows(fields["edge_types"][rows["edge"]], list(schema.edge_sets))
        for name, selected in edge_groups.items():
            edges, offsets = rows["edge"][selected], node_offsets[owners["edge"][selected]]
            for end in ("senders", "receivers"):
                x[join_key(name, end)] = local[fields[end][edges] + offsets]
            for key, field in ("edges", "features"), ("edge_weights", "weights"):
                x[join_key(name, key)] = gather_field("edge", name, field, selected)
            if joining.is_timed(layouts[0], name):
                x[join_key(name, "edge_ages")] = fields["edge_ages"][edges]
        if "pairs" in fields:
            x["pairs"] = local[fields["pairs"][rows["pair"]] + node_offsets[owners["pair"], None]]
        for key, kind in ("pair_history", "pair"), ("graph_features", "graph"):
            x[key] = fields[key][rows[kind]] if key in fields else None

        degrees = None
        if full_degrees is not None:
            degrees = {}
            for (name, ends), full in zip(schema.edge_sets.items(), full_degrees, strict=True):
                source, target = (members[node_set] for node_set in ends)
                is_weighted = x[join_key(name, "edge_weights")] is not None
                strengths = full.out_strengths[source] if is_weighted else None
                degrees[name] = FullDegrees(
                    full.in_degrees[target], full.out_degrees[source], strengths
                )
        rows["node"] = rows["node"][members[schema.output_set]]

        def gather_table(table: Table) -> Table:
            return table._replace(values=table.values[rows[table.kind]])

        return SetBatch(
            schema,
            {key: values for key, values in x.items() if values is not None},
            tuple(map_tables(gather_table, tables) for tables in self._supervision),
            (ids + first_id).astype(np.int32),
            sizes.get("pair") if "pairs" in fields else None,
            None if self._ranks is None else self._ranks[rows["node"]],
            degrees,
            {k: x.searchsorted(hop_nodes) for k, x in members.items()} if hop_nodes else None,
        )


def _group_rows(types: Array, names: Sequence[str]) -> dict[str, Array]:
    """Return for each of `names` the rows whose entry of `types` is its index."""
    order = np.argsort(types.astype(np.uint16 if len(names) < 2**16 else int), kind="stable")
    ends = np.cumsum(np.bincount(types, minlength=len(names)))
    return dict(zip(names, np.split(order, ends), strict=False))
