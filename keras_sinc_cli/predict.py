"""The `keras-sinc predict` subcommand."""

import argparse
from pathlib import Path

from keras_sinc_cli import data_flags

HELP = "score a file with a trained model"
DESCRIPTION = "Write the input's rows and columns, in order, with the model's predictions."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommand's arguments to `parser`."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a .keras file, or the directory of `train`")
    data_flags.add_data_arguments(parser, is_labelled=False)
    add("--out", type=Path, required=True, metavar="FILE", help="a .csv, .tsv or .parquet file")


def run_command(args: argparse.Namespace) -> None:
    """Load the model, read the data as the model's training data was read, and score it."""
    from keras_sinc.experiments.comparison import scoring

    scoring.score_file(args.model, args.data, data_flags.get_read_options(args), args.out)
