"""The arguments that select, read and split the data of `train`, `predict` and `compare`."""

import argparse
import functools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_sinc.experiments.comparison.source import Source
    from keras_sinc.experiments.comparison.splitting import SplitPlan
    from keras_sinc.experiments.comparison.task import Task

_BOOLEAN_FLAGS = {
    "regression=True": "--regression",
    "regression=False": "--classes",
    "header=True": "--header",
    "header=False": "--no-header",
    "shared_ids=True": "--shared-ids",
}
# Maps each reader argument that is a flag to its `add_argument` options.
_READ_FLAGS: dict[str, dict[str, Any]] = {
    "label": {"nargs": "+", "metavar": "COLUMN", "help": "columns to predict"},
    "smiles": {"metavar": "COLUMN", "help": "column of SMILES"},
    "exclude": {"nargs": "+", "metavar": "COLUMN", "help": "node columns that are not features"},
    "unlabelled": {"nargs": "+", "metavar": "VALUE", "help": "values that mark a missing label"},
    "source": {"metavar": "COLUMN", "help": "column of sender ids"},
    "target": {"metavar": "COLUMN", "help": "column of receiver ids"},
    "node_id": {"metavar": "COLUMN", "help": "id column of the node file"},
    "shared_ids": {"action": "store_const", "const": True, "help": "equal ids are one node"},
    "directed": {"action": "store_const", "const": True, "help": "add no reverse edges"},
    "edge_time": {"metavar": "COLUMN", "help": "column of edge timestamps"},
    "edge_features": {"nargs": "*", "metavar": "COLUMN", "help": "edge feature columns"},
    "categorical": {"nargs": "+", "metavar": "COLUMN", "help": "categorical columns"},
    "fill": {"type": float, "metavar": "NUMBER", "help": "value of empty feature cells"},
    "header": {"action": argparse.BooleanOptionalAction, "help": "whether files have a header row"},
    "separator": {"metavar": "CHARACTER", "help": "field delimiter"},
    "decimal": {"choices": (".", ","), "metavar": "MARK", "help": "decimal separator"},
    "encoding": {"metavar": "NAME", "help": "such as utf-16 or cp1252 (default: utf-8)"},
}
_LABEL_FLAGS = ("label", "unlabelled", "exclude", "categorical")  # a trained model fixes these


def add_data_arguments(parser: argparse.ArgumentParser, is_labelled: bool = True) -> None:
    """Add `DATA` and the reader's flags; if `is_labelled`, also those of labels and splits."""
    add = parser.add_argument
    add(
        "data",
        nargs="+",
        metavar="DATA",
        help="a SMILES table, an edge file and a node file (or their directory), a TU directory "
        "or zip, an npz, a SQLite file, or the name of a published dataset",
    )
    for name, options in _READ_FLAGS.items():
        if is_labelled or name not in _LABEL_FLAGS:
            add(_format_flag(name), **options)
    if not is_labelled:
        return
    add("--regression", action="store_const", const=True, help="run a regression")
    add(
        "--classes",
        action="store_const",
        const=False,
        dest="regression",
        help="integers are classes",
    )
    text = "random, scaffold, time, time:NAME or column:NAME (default: the dataset's, or random)"
    add("--split", type=_parse_split, metavar="METHOD", help=text)
    add("--folds", type=Path, metavar="FILE", help="splits in the format of Errica et al. (2020)")
    add("--overwrite", action="store_true", help="replace the outputs of an earlier run")


def get_read_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the reader options that the user passed."""
    return get_passed_options(args, [*_READ_FLAGS, "regression"])


def get_passed_options(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return the values of the flags `names` that the user passed."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def get_dataset_name(args: argparse.Namespace) -> str:
    """Return the name for a default output directory."""
    return Path(args.data[0]).resolve().stem


def load_task(
    args: argparse.Namespace,
    seeds: range,
    call_reader: "Callable[[Callable[..., Source]], Source]" = lambda read: read(),
) -> "tuple[Task, Source, SplitPlan]":
    """Read the data, infer the task, make a split per seed, and print a summary of each step."""
    from keras_sinc.experiments.comparison import outputs, source, splitting
    from keras_sinc.experiments.comparison.task import Task

    options, method = get_read_options(args), args.split
    if method == "time":
        method += ":" + splitting.find_time_column(source.read_item_table(args.data, options))
    if column := (method or "").partition(":")[2]:
        options["exclude"] = [*options.get("exclude", ()), column]
    data = call_reader(functools.partial(source.read_source, args.data, options))
    if data.errors:
        print(outputs.format_skipped_rows(data))
    task = Task.from_data(data.data, args.regression, data.smiles)
    plan = splitting.make_plan(task, data, method, args.folds, seeds)
    print(task.format_summary(), plan.format_summary(), sep="\n", flush=True)
    return task, data, plan


def format_error(error: Exception) -> str:
    """Return the message of `error` on one line, with reader arguments spelled as flags."""
    message = str(error)
    for argument, flag in _BOOLEAN_FLAGS.items():
        message = message.replace(f"`{argument}`", f"`{flag}`")

    def format_match(match: re.Match[str]) -> str:
        values = re.findall("'[^']*'|\"[^\"]*\"", match[2] or "")
        return f"`{' '.join([_format_flag(match[1]), *values])}`"

    return " ".join(re.sub(rf"`({'|'.join(_READ_FLAGS)})(=[^`]*)?`", format_match, message).split())


def _format_flag(argument: str) -> str:
    return f"--{argument.replace('_', '-')}"


def _parse_split(text: str) -> str:
    if not re.fullmatch(r"random|scaffold|time|(time|column):.+", text):
        message = f"must be random, scaffold, time, time:NAME or column:NAME. Received: {text!r}"
        raise argparse.ArgumentTypeError(message)
    return text
