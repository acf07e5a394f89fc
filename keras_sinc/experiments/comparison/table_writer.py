"""Output of tables, in which text stays text when a spreadsheet opens them."""

import csv
import re
from pathlib import Path
from typing import Any

from keras_sinc.io.atomic import write_atomically
from keras_sinc.io.tabular.parquet import is_parquet

_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")


def write_table(frame: Any, path: Path) -> None:
    """Write a `DataFrame` as Parquet, TSV or CSV, by the suffix of `path`."""
    with write_atomically(path) as temporary_path:
        if is_parquet(path):
            frame.to_parquet(temporary_path, index=False)
            return
        text = frame.astype(object).map(_format_cell, na_action="ignore")
        separator = "\t" if ".tsv" in path.name.lower() else ","
        header = list(map(_format_cell, frame.columns))
        # With this terminator, `csv` also quotes the cells that contain a carriage return.
        terminator = csv.excel.lineterminator
        text.to_csv(
            temporary_path, sep=separator, header=header, index=False, lineterminator=terminator
        )


def _format_cell(value: Any) -> str:
    """Return `value` as text, with a leading `'` if a spreadsheet would evaluate it."""
    text = str(value)
    is_formula = text.startswith(tuple("=+-@\t\r")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
