"""Helpers for all figures."""

from typing import Any


def create_figure(width: float, height: float) -> Any:
    """Return a new figure of this size in inches."""
    from matplotlib import pyplot  # slow to import

    return pyplot.figure(figsize=(width, height), layout="constrained")


def escape_text(name: Any) -> str:
    """Escape `$` (mathtext), and prefix a space, since legends omit labels starting with `_`."""
    return " " + str(name).replace("$", r"\$")
