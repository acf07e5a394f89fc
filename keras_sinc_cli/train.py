"""The `keras-sinc train` subcommand."""

import argparse
from pathlib import Path

from keras_sinc_cli import data_flags
from keras_sinc_cli.arguments import COUNT, add_jobs_flag, make_range_options

HELP = "train a model on your data"
DESCRIPTION = "Train a few configurations and keep the best in validation. Resumable."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommand's arguments to `parser`."""
    data_flags.add_data_arguments(parser)
    add = parser.add_argument
    seed = make_range_options(int, 0, 10**6, "N")
    add("--seed", default=0, help="of the split and the training (default: 0)", **seed)
    add("--epochs", help="default: by the data's size", **COUNT)
    add_jobs_flag(parser)
    add("--out", type=Path, metavar="DIR", help="default: runs/NAME-train, by the dataset's name")


def run_command(args: argparse.Namespace) -> None:
    """Read the data, infer the task, and select a model."""
    from keras_sinc.experiments.comparison import selection

    directory = args.out or Path("runs", f"{data_flags.get_dataset_name(args)}-train")
    task, source, plan = data_flags.load_task(args, range(args.seed, args.seed + 1))
    options = {"epochs": args.epochs, "overwrite": args.overwrite, "job_count": args.jobs}
    selection.select_model(task, source, plan, directory, **options)
