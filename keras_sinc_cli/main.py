"""Entry points of the console script and of calls from Python."""

import argparse
import importlib.metadata
import sys
from collections.abc import Sequence

from keras_sinc_cli import compare, data_flags, predict, process, reproduce, train

# Each module defines `HELP`, `DESCRIPTION`, `add_arguments` and `run_command`.
COMMANDS = {"train": train, "predict": predict, "compare": compare, "reproduce": reproduce}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand that `argv` selects, without changing process-wide settings.

    Args:
        argv: The arguments after the program name. Defaults to `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 1 after an error, or 130 after Ctrl-C.
    """
    return _run_command(_build_parser().parse_args(argv))


def run_script() -> int:
    """Parse `sys.argv`, configure the process, run the subcommand, and return its exit status."""
    args = _build_parser().parse_args()
    process.configure_process()
    try:
        return _run_command(args)
    except Exception as error:
        # Keras mistakes TensorFlow's error for the end of the data, and fails elsewhere.
        if directory := process.get_tensorflow_cache_directory():
            error.add_note(
                f"On TensorFlow, a corrupt cache entry can cause this. Delete {directory}."
            )
        raise


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keras-sinc",
        description="Graph networks for Keras 3.",
        epilog="Compiled programs are cached; KERAS_SINC_NO_CACHE=1 disables that.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {_get_version()}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.HELP, description=module.DESCRIPTION)
        subparser.set_defaults(run_command=module.run_command)
        module.add_arguments(subparser)
    return parser


def _get_version() -> str:
    try:
        return importlib.metadata.version("keras-sinc")
    except importlib.metadata.PackageNotFoundError:  # a source tree that is not installed
        from keras_sinc import __version__

        return __version__


def _run_command(args: argparse.Namespace) -> int:
    try:
        args.run_command(args)
    except (ValueError, TypeError, OSError, ImportError) as error:
        print(f"keras-sinc: {data_flags.format_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("keras-sinc: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    return 0
