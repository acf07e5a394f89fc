"""Detection of a text table's separator, comments and header from its first lines."""

import csv
import functools
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

WHITESPACE = " "  # as a separator: any run of spaces and tabs
_SEPARATORS = "\t;|,"  # The comma is last: in a tie, it is the decimal separator.
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_COMMENT = r"[#%]+\s"
# With a numeric first column, a comment prefix needs no space. `#N/A` and `#1` are invalid cells.
_NUMERIC_COMMENT = r"[#%](?!\d|N/A|[A-Z/0]+[!?])"
_MAX_TITLE_ROWS = 2

_Row = tuple[int, list[str]]  # the number of its last line, and its cells


class Layout(NamedTuple):
    """The format of a text table."""

    separator: str
    start: int  # the number of lines before the data
    names: list[str]
    has_data: bool
    comment: re.Pattern[str] | None  # matches the start of a comment line


def find_layout(
    lines: list[str],
    is_header: Callable[[list[str]], bool],
    source: str,
    *,
    header: bool | None,
    separator: str | None,
    comments: bool,
    whitespace: bool,
) -> Layout:
    """Return the layout of a file that starts with `lines`. See `read_table` for the arguments."""
    separator = separator or _find_separator(lines, whitespace)
    rows = _split_rows(lines, separator)
    if not rows:
        raise ValueError(f"{source} is empty.")
    first_cells = [row[0] for _, row in rows if not row[0].startswith(("#", "%"))]
    is_numeric = bool(first_cells) and all(map(_NUMBER.fullmatch, first_cells[1:] or first_cells))
    comment = re.compile(_NUMERIC_COMMENT if is_numeric else _COMMENT) if comments else None
    comment_lines = {n for n, _ in rows if comment and comment.match(lines[n - 1].lstrip())}
    # A header may start with a column called "#".
    comment_lines -= {n for n, row in rows if row[0] == "#" and separator not in "\t "}
    data = [(line, row) for line, row in rows if line not in comment_lines] or rows

    named_header = None if header is False else _find_named_header(rows, data, is_header, separator)
    is_edge_list = separator == WHITESPACE or (separator == "\t" and data[0] != rows[0])
    start, names = named_header or _infer_header(data, header, is_edge_list, source)
    return Layout(separator, start, names, rows[-1][0] > start, comment)


def _find_separator(lines: list[str], whitespace: bool) -> str:
    content = [line for line in lines if not re.match(_COMMENT, line)]
    separator = max(_SEPARATORS, key=functools.partial(_count_modal_rows, content))
    content = [line for line in content if not line.startswith(("#", "%"))] or content
    rows = _split_rows(content, separator)
    row_count = _find_modal_width(rows)[1]
    # Such as `1 2 0,5`, or a file with both tabs and spaces.
    tokens = [line.split() for line in content if line.strip()][1:]
    is_numeric = all(len(row) > 1 and all(map(_NUMBER.fullmatch, row)) for row in tokens)
    is_tabbed = separator == "\t" and row_count == len(rows)
    is_tabbed &= not all(re.fullmatch(r"\d+ \d+", row[0]) for _, row in rows)
    is_split = bool(tokens) and is_numeric and not is_tabbed
    return WHITESPACE if whitespace and (is_split or 2 * row_count < len(rows)) else separator


def _split_rows(lines: list[str], separator: str) -> list[_Row]:
    if separator == WHITESPACE:
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return [(line, row) for line, row in rows if any(row)]


def _find_modal_width(rows: list[_Row]) -> tuple[int, int]:
    """Return the most common column count above 1, and the number of rows that have it."""
    widths = Counter(len(row) for _, row in rows if len(row) > 1)
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def _count_modal_rows(lines: list[str], separator: str) -> int:
    return _find_modal_width(_split_rows(lines, separator))[1]


def _find_named_header(
    rows: list[_Row], data: list[_Row], is_header: Callable[[list[str]], bool], separator: str
) -> _Row | None:
    """Return the first row with the expected names that follows only comments and titles."""
    width, data_lines = _find_modal_width(data)[0], {line for line, _ in data}
    previous_line, full_row_count = 0, 0
    for line, row in rows:
        if line in data_lines:
            is_candidate = separator != WHITESPACE or len(row) == width
            is_candidate &= full_row_count <= _MAX_TITLE_ROWS or line > previous_line + 1
            full_row_count += len(row) == width and all(row)
        else:  # SNAP writes its header as a comment
            row = [cell for cell in (row[0].lstrip("#% "), *row[1:]) if cell]
            is_candidate = len(row) == width and line < data[0][0] and not is_header(data[0][1])
        if is_candidate and is_header(row):
            return line, row
        previous_line = line
    return None


def _infer_header(rows: list[_Row], header: bool | None, is_edge_list: bool, source: str) -> _Row:
    """Return the number of lines before the data, and the column names."""
    line, row = rows[0] if header is False else _skip_titles(rows)
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in row if cell]
    if header is None and any(numeric) and row[0] and row[0].casefold() != "id":
        # pandas names unnamed columns 0, 1, and so on.
        is_range = not is_edge_list and row == [str(i) for i in range(len(row))]
        if is_range or not all(numeric):
            raise ValueError(
                f"Row {line} of {source} may be a header or data. Pass `header=True` or "
                f"`header=False`. Received: {row[:6]}."
            )
        header = False
    if header is False:
        return line - 1, [f"column {i + 1}" for i in range(len(row))]
    return line, row


def _skip_titles(rows: list[_Row]) -> _Row:
    """Return the first row that is not a title, detached by blank lines, or above a header."""
    width, count = _find_modal_width(rows)
    if 3 * count < len(rows):  # a table of one column
        return rows[0]
    padded = [*rows, (0, [""]), (0, [""])]
    for i, (line, row) in enumerate(rows):
        (next_line, next_row), (_, third_row) = padded[i + 1 : i + 3]
        if all(map(_NUMBER.fullmatch, " ".join(row).split())) and len(row) > 1:
            return line, row
        is_title = not any(row[1:]) and not _NUMBER.fullmatch(row[0])
        has_numbers = [any(map(_NUMBER.fullmatch, cells)) for cells in (next_row, third_row)]
        is_above_header = has_numbers == [False, True]
        is_detached = next_line > line + 1 and (len(row) != width or is_above_header)
        is_skipped = is_title or is_detached or next_row[0].casefold() == "id"
        if row[0].casefold() == "id" or not is_skipped:
            return line, row
    return rows[0]
