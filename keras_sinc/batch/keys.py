"""The keys of an encoded padded batch. No module outside `batch/` uses them.

Every index is local to its batch, so batches of one capacity concatenate into shards. Only an
array's first axis differs between batches, which Keras assumes when it wraps a loader.
"""

SHARDS = "shards"  # one entry per shard

# A padded batch's `senders` and `receivers` are an invalid edge list of these lengths. They serve
# only an error message: a plain Functional model drops all other keys before a layer sees them.
PLACEHOLDER_LENGTHS = {"senders": 0, "receivers": 1}

NODE_GRAPHS = "node_graphs"  # each row's graph within the batch, or -1 in padding
PAIR_GRAPHS = "pair_graphs"
GRAPH_IDS = "graph_ids"  # each graph's index in its data set, or -1
TARGET_RANKS = "target_ranks"  # each node's index among the targets, or -1

# Tiles and degrees by receiver. `REVERSE` prefixes those by sender, which undirected graphs omit.
REVERSE = "reverse_"
OWNERS = "tile_owners"
DEGREES = "owner_degrees"
# By width, since TensorFlow forgets a size that varies between calls.
TILES = {4: "tiles_4", 5: "tiles_5", 8: "tiles_8"}
# Only if nodes have few tiles each.
FIRST_TILES, OVERFLOW_TILES = "first_tile_ids", "overflow_tile_ids"
NO_HUBS = "no_hubs"  # present if no node of the data set has over `MAX_NON_HUB_DEGREE` edges
MAX_NON_HUB_DEGREE = 128
EMPTY_SLOT = -(2**31 - 1)  # an offset that stays negative when an owner's index is added

# Only in a sample.
FULL_DEGREES = ("full_in_degrees", "full_out_degrees", "full_out_strengths")
TARGET_ROWS = "target_rows"
HOP_PREFIX = "hop_"
HOP_NODES, HOP_TILES = "hop_{}_node", "hop_{}_tile"  # also the kinds of these rows in a capacity
