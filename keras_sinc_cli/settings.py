"""Choices and defaults that `--help` shows. `keras_sinc.experiments` reads them from here."""

from typing import NamedTuple

TITLES = {
    "sinc": "SINC-GCN",
    "gcn": "GCN",
    "sage": "GraphSAGE",
    "gatv2": "GATv2",
    "gin": "GIN",
    "sir": "SIR-GCN",
    "pna": "PNA",
    "egc-s": "EGC-S",
    "egc-m": "EGC-M",
    # Not in the paper, whose SIR-GCN uses max aggregation. Differs from SINC-GCN only in W_N.
    "sir-sum": "SIR-GCN (sum)",
}
PAPER_MODELS = tuple(TITLES)[:9]

EPOCHS = {"paper": 500, "long": 240, "rotated": 60}  # by recipe
SEED_COUNT = 5

# Copies of names in `keras_sinc.layers`, which imports Keras. A test checks that they are equal.
CONV_NAMES = (
    "sinc",
    "sir",
    "gcn",
    "sage",
    "gat",
    "gatv2",
    "gin",
    "pna",
    "egc-s",
    "egc-m",
    "mpnn",
    "cheb",
    "sinc-attention",
)
READOUTS = ("sum", "mean", "max", "attention")

MODELS = (*CONV_NAMES, "mlp")
BASELINES = ("plain-gcn", "label-propagation", "ridge")


class Settings(NamedTuple):
    """Hyperparameters shared by all models. The field names are flags and `results.json` keys."""

    epochs: int
    depth: int
    units: int = 64
    rate: float = 3e-3
    dropout: float = 0.2
    normalization: str = "batch"
    readout: str = "mean"


DEFAULTS: dict[str, Settings] = {  # by level
    "node": Settings(epochs=400, depth=10, units=32, rate=2e-2),
    "graph": Settings(epochs=100, depth=4),
}
