"""The `keras-sinc compare` subcommand."""

import argparse
from pathlib import Path
from typing import Any

from keras_sinc_cli import data_flags
from keras_sinc_cli.arguments import (
    COUNT,
    SMALL_COUNT,
    add_run_flags,
    get_model_names,
    make_range_options,
)
from keras_sinc_cli.settings import BASELINES, DEFAULTS, MODELS, READOUTS, Settings

HELP = "test whether SINC-GCN helps on your data"
DESCRIPTION = "Train models with equal settings and keep the best in validation. Resumable."

# The `add_argument` options of the settings that are not counts.
_SETTING_FLAGS: dict[str, dict[str, Any]] = {
    "rate": make_range_options(float, 0, 1, "RATE"),
    "dropout": make_range_options(float, 0, 1, "RATE"),
    "normalization": {"choices": ("batch", "layer")},
    "readout": {"choices": READOUTS},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommand's arguments to `parser`."""
    data_flags.add_data_arguments(parser)
    add = parser.add_argument
    default_models = ("sinc", "sir", "gcn", "sage", "gin", "mlp", *BASELINES)
    add_run_flags(parser, (*MODELS, *BASELINES), default_models)
    add("--splits", default=3, help="default: 3", **SMALL_COUNT)
    for name in Settings._fields:
        node, graph = (getattr(settings, name) for settings in DEFAULTS.values())
        default = node if node == graph else f"{node} for nodes, {graph} for graphs"
        text = f"{'learning rate; ' * (name == 'rate')}default: {default}"
        add(f"--{name}", **_SETTING_FLAGS.get(name, COUNT), help=text)
    add("--out", type=Path, metavar="DIR", help="default: runs/ and the dataset's name")


def run_command(args: argparse.Namespace) -> None:
    """Read the data, infer the task, and run the comparison."""
    from keras_sinc.experiments.comparison import run

    directory = args.out or Path("runs", data_flags.get_dataset_name(args))
    task, source, plan = data_flags.load_task(
        args,
        range(args.splits),
        lambda read: read() if args.overwrite else run.read_like_stored(read, directory),
    )
    overrides = data_flags.get_passed_options(args, Settings._fields)
    settings = DEFAULTS[task.level]._replace(**overrides)
    options = {"overwrite": args.overwrite, "job_count": args.jobs}
    run.compare_models(get_model_names(args), task, source, plan, settings, directory, **options)
