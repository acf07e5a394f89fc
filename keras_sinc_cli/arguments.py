"""Arguments and argument types that the subcommands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Collection, Sequence
from typing import Any

from keras_sinc_cli.settings import TITLES


def make_range_options(dtype: type[float], low: int, high: int, metavar: str) -> dict[str, Any]:
    """Return the `add_argument` options for a number of `dtype` in `[low, high]`."""

    def parse_number(text: str) -> float:
        if not low <= dtype(text) <= high:
            raise ArgumentTypeError(f"must be from {low} to {high}. Received: {text}")
        return dtype(text)

    parse_number.__name__ = dtype.__name__  # argparse prints this name if `text` is not a number
    return {"type": parse_number, "metavar": metavar}


COUNT = make_range_options(int, 1, 10**6, "N")
SMALL_COUNT = make_range_options(int, 1, 1000, "N")


def add_run_flags(parser: ArgumentParser, models: Collection[str], default: Sequence[str]) -> None:
    """Add `--jobs`, and `--models` with the choices `models`.

    `--models` accepts short names and the paper's titles, case-insensitively, separated by spaces
    or commas. It parses to one list of short names per command-line token; see `get_model_names`.
    """
    aliases = {alias.lower(): name for name in models for alias in (TITLES.get(name, name), name)}

    def parse_models(text: str) -> list[str]:
        names = [name.strip().lower() for name in text.strip(", ").split(",")]
        if unknown := [name for name in names if name not in aliases]:
            raise ArgumentTypeError(f"must be one of {', '.join(models)}. Received: {unknown[0]!r}")
        return [aliases[name] for name in names]

    add = parser.add_argument
    text = f"any of {', '.join(models)} (default: {' '.join(default)})"
    add("--models", nargs="+", type=parse_models, default=[default], metavar="NAME", help=text)
    add_jobs_flag(parser)


def add_jobs_flag(parser: ArgumentParser) -> None:
    """Add `--jobs`."""
    text = "number of parallel processes (default: 1)"
    parser.add_argument("--jobs", default=1, help=text, **SMALL_COUNT)


def get_model_names(args: Namespace) -> list[str]:
    """Return the distinct short names in `--models`, in order."""
    return list(dict.fromkeys(name for names in args.models for name in names))
