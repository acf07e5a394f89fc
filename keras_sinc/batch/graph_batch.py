"""The typed form of a padded batch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from keras_sinc.batch.types import Tensor
from keras_sinc.graph.fields import Level


@dataclass(frozen=True)
class RowSet:
    """The nodes, pairs or graphs of a batch.

    Attributes:
        graph_indices: Each row's graph within the batch or, for graphs, within the data set. It
            is -1 in padding.
        target_ranks: Each node's index among the targets, or -1. `None` if all rows are targets.
        target_rows: In a sample of nodes, the targets' rows in order, followed by -1.
        is_sample: Whether these nodes were sampled from a larger graph.
    """

    graph_indices: Tensor
    target_ranks: Tensor = None
    target_rows: Tensor = None
    is_sample: bool = False

    @property
    def mask(self) -> Tensor:
        """`False` in padding and, in a sample, at non-targets, which may lack neighbours."""
        return (self.target_ranks if self.is_sample else self.graph_indices) >= 0


class Tiles(NamedTuple):
    """Edges grouped by one endpoint, the owner, in rows of `width` slots: a blocked ELL layout."""

    owners: Tensor  # (blocks, rows)
    neighbors: Tensor  # (blocks, rows, width), -1 in an empty slot
    width: int  # 1 is an unsorted edge list (COO)
    owner_count: Tensor
    cache: dict[str, Any]  # index structures that an engine derives from these tiles
    has_gaps: bool = False  # whether a block with edges may start with an empty slot
    has_hubs: bool = True  # whether some degree may be high enough to need a hierarchical sum
    # If owners have few tiles each: the index of each one's first tile, and those of all other
    # tiles. Both are negative where there is none.
    first_tiles: Tensor = None
    overflow_tiles: Tensor = None


class FullDegrees(NamedTuple):
    """The degrees that a sample's nodes have in the full graph."""

    in_degrees: Tensor
    out_degrees: Tensor
    out_strengths: Tensor = None  # the sum of the absolute weights of the outgoing edges


class Hop(NamedTuple):
    """Masks of a sample's leading nodes that are within k hops of a target, and of their tiles."""

    node_mask: Tensor
    tile_mask: Tensor


class BatchedEdgeSet(NamedTuple):
    """Edges from one node set to another, grouped by receiver and by sender, with node degrees."""

    senders: Tensor  # one per slot of `by_receiver`, -1 in padding
    receivers: Tensor
    by_receiver: Tiles
    by_sender: Tiles | None  # without these, gradients are scattered to the senders
    in_degrees: Tensor  # one per receiver row
    out_degrees: Tensor  # one per sender row
    full_degrees: FullDegrees | None = None
    weights: Tensor = None  # the graph's own edge weights, which `full_degrees` describes
    hops: tuple[Hop, ...] = ()  # in a sample, for k = 0 up to but excluding its last hop

    @property
    def mask(self) -> Tensor:
        """`False` in padding."""
        return self.senders >= 0


class GraphBatch(NamedTuple):
    """A padded batch: the fields that a model reads, and the sets that their rows belong to."""

    fields: dict[str, Tensor]
    row_sets: dict[Level, RowSet]
    edge_sets: dict[str, BatchedEdgeSet]  # by name; that of a homogeneous batch is empty
    node_masks: tuple[Tensor, ...] = ()  # of a heterogeneous batch's node sets and their hops

    @property
    def hops(self) -> tuple[Hop, ...]:
        """The hops of a homogeneous sample."""
        return self.edge_set.hops if "" in self.edge_sets else ()

    @property
    def edge_set(self) -> BatchedEdgeSet:
        """The edges of a homogeneous batch."""
        return self.edge_sets[""]

    @property
    def is_sample(self) -> bool:
        """Whether the batch was sampled from a larger graph."""
        return self.row_sets["node"].is_sample
