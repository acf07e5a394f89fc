"""The `keras-sinc reproduce` subcommand."""

import argparse
import itertools
from pathlib import Path

from keras_sinc_cli.arguments import COUNT, add_run_flags, get_model_names, make_range_options
from keras_sinc_cli.settings import EPOCHS, PAPER_MODELS, SEED_COUNT, TITLES

HELP = "run the experiment of the SINC-GCN paper"
DESCRIPTION = "Train on UniqueSignature by the paper's protocol. Skip the runs already in `--out`."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommand's arguments to `parser`."""
    add_run_flags(parser, TITLES, PAPER_MODELS)
    add = parser.add_argument
    weight = make_range_options(int, 1, 2**24, "W")
    add("--max-weight", nargs="+", default=[1], help="weights in [-W, W] (default: 1)", **weight)
    fraction = make_range_options(float, 0, 1, "P")
    add("--edge-prob", nargs="+", default=[0.3], help="edge probability (default: 0.3)", **fraction)
    add(
        "--recipe",
        choices=EPOCHS,
        default="paper",
        help="long: batch size 16, learning rate decaying from 0.01; rotated: likewise from 0.02, "
        "along the gradients' principal axes (default: paper)",
    )
    add("--seeds", default=SEED_COUNT, help="default: %(default)s", **COUNT)
    defaults = ", ".join(f"{epochs} for {recipe}" for recipe, epochs in EPOCHS.items())
    add("--epochs", help=f"default: {defaults}", **COUNT)
    add("--out", type=Path, default="runs/reproduce", metavar="DIR", help="default: %(default)s")


def run_command(args: argparse.Namespace) -> None:
    """Run every combination of the maximum weights, edge probabilities, models and seeds."""
    from keras_sinc.experiments.reproduce import run_sweep
    from keras_sinc.experiments.results import Run

    epochs = args.epochs or EPOCHS[args.recipe]
    grid = itertools.product(
        args.max_weight, args.edge_prob, get_model_names(args), range(args.seeds)
    )
    runs = [Run(model, w, p, args.recipe, epochs, seed) for w, p, model, seed in grid]
    run_sweep(list(dict.fromkeys(runs)), args.out, args.jobs)
