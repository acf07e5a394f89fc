"""Reader for delimited text files, which loads every cell as a string with Arrow."""

import csv
import functools
import io
import itertools
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_sinc.io.tabular import parsing
from keras_sinc.io.tabular.layout import WHITESPACE, Layout, find_layout
from keras_sinc.io.tabular.table import Table

_SAMPLE_LINES = 200
# Maps the magic bytes of undecodable files to their format and a remedy.
_SIGNATURES = {
    (b"PAR1",): "a Parquet file. Pass `pandas.read_parquet` of it to `from_dataframes`",
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook (xlsx, xls) or a zip file. Save it as CSV",
    (b"\xff\xfe", b"\xfe\xff"): 'UTF-16 text. Pass "utf-16" as its `encoding=`',
    (b"\x1f\x8b",): "compressed with gzip. End its name in .gz",
}


def read_table(
    path: str | os.PathLike[str],
    is_header: Callable[[list[str]], bool],
    *,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    comments: bool | None = None,
    whitespace: bool = False,
) -> Table:
    """Read a file's trimmed cells into a table indexed by 1-based row number.

    Args:
        path: The path of the file.
        is_header: Returns whether a row contains the expected column names.
        header: Whether the file has a header. `None` infers it from the first row.
        separator: The field separator. `None` infers it from the first rows.
        decimal: The decimal separator. `None` infers it per column.
        encoding: The text encoding. Defaults to UTF-8.
        comments: `False` reads lines that start with `#` or `%` as data.
        whitespace: Whether the inferred separator may be whitespace.
    """
    import pyarrow as pa

    source, encoding = os.fspath(path), encoding or "utf-8"
    try:
        with io.TextIOWrapper(pa.input_stream(source), encoding, newline=None) as file:
            lines = [line.lstrip("\ufeff") for line in itertools.islice(file, _SAMPLE_LINES)]
        _check_is_table(lines, source)
        options = {"comments": comments is not False, "whitespace": whitespace}
        layout = find_layout(
            lines, is_header, source, header=header, separator=separator, **options
        )
        layout = layout._replace(has_data=layout.has_data or len(lines) == _SAMPLE_LINES)
        has_quotes = any('"' in line for line in lines[layout.start :] if line[0] not in "#%")
        is_split = layout.separator == WHITESPACE and not has_quotes
        frame = (_read_tokens if is_split else _read_cells)(source, layout, encoding)
    except LookupError:
        raise ValueError(f"`encoding` must name an encoding. Received: {encoding!r}.") from None
    except (UnicodeError, csv.Error, pa.ArrowInvalid) as error:
        with pa.input_stream(source) as file:
            magic_bytes = file.read(4)
        for signatures, description in _SIGNATURES.items():
            if magic_bytes.startswith(signatures):
                raise ValueError(f"{source} is {description}.") from None
        raise ValueError(
            f"{source} is not a table of {encoding} text: {error}. Save it as CSV in UTF-8, or "
            'pass its `encoding=`, such as "cp1252" or "utf-16".'
        ) from None
    separator = layout.separator
    if any(f'{separator} "' in line for line in lines):  # Arrow keeps quotes that follow a space
        frame = frame.apply(lambda column: column.str.replace(r'^"(.*)"$', r"\1", regex=True))
    parse = functools.partial(parsing.parse_column, separator=separator, decimal=decimal)
    frame = _name_columns(frame, layout.names, source)
    is_bipartite = lines[0].startswith("% bip")  # KONECT's header
    return Table(frame, source, parse=parse, separator=separator, is_bipartite=is_bipartite)


def _check_is_table(lines: list[str], source: str) -> None:
    """Raise for other text formats that would parse as a table."""
    if any("\0" in line for line in lines):
        raise UnicodeError("it has NUL characters")
    if lines and lines[0].startswith("%%MatrixMarket"):
        raise ValueError(f"{source} is a matrix. Pass `scipy.io.mmread` of it to `from_scipy`.")
    if any(re.fullmatch(r"[^\s,;]+ [^\s,;]+ \{.*\}\s*", line) for line in lines[:5]):
        raise ValueError(
            f"{source} has a dict for each edge. Pass `networkx.read_edgelist` of it to "
            "`from_networkx`."
        )


def release_memory() -> None:
    """Return unused memory from Arrow's pool to the OS, so that NumPy can allocate it."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()


def _read_tokens(source: str, layout: Layout, encoding: str) -> Any:
    """Read entire lines, and split them at runs of whitespace."""
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    one_column = layout._replace(separator="\x1f", names=["line"])
    lines = _read_cells(source, one_column, encoding)[0]
    tokens, width = pc.ascii_split_whitespace(pa.array(lines)), len(layout.names)
    counts = np.asarray(pc.list_value_length(tokens))
    if len(indices := np.flatnonzero(counts != width)):
        raise ValueError(
            f"Row {lines.index[indices[0]]} of {source} has {counts[indices[0]]} cells between "
            f"spaces instead of {width}. Received: {lines.iloc[indices[0]][:80]!r}."
        )
    columns = [pd.arrays.ArrowExtensionArray(pc.list_element(tokens, i)) for i in range(width)]
    return pd.DataFrame(dict(enumerate(columns)), index=lines.index)


def _read_cells(source: str, layout: Layout, encoding: str) -> Any:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.csv

    separator, start, width = layout.separator, layout.start, len(layout.names)
    invalid_rows: list[Any] = []

    def is_skipped(row: Any) -> bool:
        is_comment = layout.comment and layout.comment.match(row.text.lstrip() + "\n")
        return bool(is_comment) or not row.text.replace(separator, "").strip()

    def handle_invalid_row(row: Any) -> str:
        invalid_rows.append(row)
        return "skip" if is_skipped(row) else "error"

    schema = pa.schema([(str(i), pa.string()) for i in range(width)])
    options = (
        # Arrow reports the number of an invalid row only when single-threaded.
        pa.csv.ReadOptions(
            use_threads=False, skip_rows=start, column_names=schema.names, encoding=encoding
        ),
        pa.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=handle_invalid_row,
        ),
        pa.csv.ConvertOptions(column_types=schema),
    )
    try:
        reader = pa.csv.open_csv(source, *options) if layout.has_data else []
        batches = list(map(_trim_cells, reader))
    except pa.ArrowInvalid:
        if not invalid_rows or is_skipped(row := invalid_rows[-1]):
            raise
        raise ValueError(
            f"Row {row.number} of {source} has {row.actual_columns} cells instead of {width}. Give "
            f"every row the same number of cells, and quote cells that contain {separator!r}. "
            f"Received: {row.text[:80]!r}."
        ) from None
    frame = pa.Table.from_batches(batches, schema).to_pandas(types_mapper=pd.ArrowDtype)
    index = pd.RangeIndex(start + 1, start + 1 + len(frame) + len(invalid_rows))
    frame.index = index.drop([row.number for row in invalid_rows]) if invalid_rows else index
    frame.columns = range(width)
    # Arrow silently closes an unterminated quote at the end of the file.
    last_cell = "".join(frame.iloc[-1:, -1].dropna())
    if re.search(r"[\r\n]", last_cell) and _has_unbalanced_quotes(source):
        raise ValueError(f"Row {frame.index[-1]} of {source} has an unterminated quote.")
    has_content = np.any([frame[i].notna() for i in frame], axis=0)
    if layout.comment:
        has_content &= ~_find_comments(frame, layout.comment)
    return frame if has_content.all() else frame[has_content]


def _find_comments(frame: Any, comment: re.Pattern[str]) -> Any:
    """Return a mask of the comment lines that have as many cells as the table."""
    mask = frame[0].str.startswith(("#", "%")).to_numpy(bool, na_value=False, copy=True)
    if mask.any():
        mask[mask] = [bool(comment.match(cell)) for cell in frame[0][mask]]
    if mask.any() and frame.shape[1] > 1:  # an id that also receives an edge is not a comment
        receivers = frame[1][~mask]
        receivers = receivers[receivers.str.startswith(("#", "%")).fillna(False)]
        mask[mask] = ~frame[0][mask].isin(receivers.tolist()).to_numpy(bool)
    return mask


def _has_unbalanced_quotes(source: str) -> bool:
    import pyarrow as pa

    with pa.input_stream(source) as file:
        return bool(file.read().count(b'"') % 2)


def _trim_cells(batch: Any) -> Any:
    """Strip whitespace from a record batch's cells, and replace empty cells with nulls."""
    import pyarrow.compute as pc

    trimmed = map(pc.utf8_trim_whitespace, batch.columns)
    columns = [pc.if_else(pc.equal(column, ""), None, column) for column in trimmed]
    return batch.from_arrays(columns, schema=batch.schema)


def _name_columns(frame: Any, names: list[str], source: str) -> Any:
    indices = [i for i, name in enumerate(names) if name or frame[i].count()]
    for i in indices[1:]:
        if not names[i]:
            raise ValueError(
                f"Column {i + 1} of {source} has values but no name. The header must be a single "
                f"row. Received: {names[:20]}."
            )
    return frame[indices].set_axis([names[i] or "Unnamed: 0" for i in indices], axis="columns")
