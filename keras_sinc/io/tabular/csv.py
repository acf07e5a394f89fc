"""Reader for graphs in CSV files."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable
from typing import Any

from keras_sinc.graph import Graph, checks
from keras_sinc.io import read_options
from keras_sinc.io.encoding import Reference
from keras_sinc.io.tabular import cells, column_names, dataframes, delimited, parsing
from keras_sinc.io.tabular.layout import WHITESPACE
from keras_sinc.io.tabular.roles import Columns, Roles, as_list
from keras_sinc.io.tabular.table import Table

_Ids = list[tuple[Table, list[str]]]  # each table with its id columns
_MALFORMED_ID = r"(?:#.*|\d+\s*#.*|\d+([.,\s\xa0]\d+)+|[\d.]+[eE][-+]\d+)"
_HEADER_ADVICE = "The first row may be an edge or the header. Pass `header=False` or `header=True`."


def read_csv(
    edges: str | os.PathLike[str],
    nodes: str | os.PathLike[str] | None = None,
    *,
    node_id: str | None = None,
    label: Columns = None,
    features: Columns = None,
    edge_label: Columns = None,
    directed: bool | None = None,
    source: str | None = None,
    target: str | None = None,
    shared_ids: bool | None = None,
    like: Reference = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    comments: bool | None = None,
    **options: Any,
) -> Graph:
    """Read a graph from an edge file and an optional node file, joined by node id.

    Ids are parsed as integers if all of them are integers. Otherwise they stay strings, so "007"
    and "NA" are preserved.

    Args:
        edges: The path of a file with one row per edge.
        nodes: The path of a file with one row per node. Defaults to the sorted unique endpoints.
        node_id: The id column of `nodes`. Defaults to the column "id", "node_id" or "node", and
            then to the first column.
        label: The column of `nodes` to predict. An empty cell means unlabelled.
        features: The columns of `nodes` to encode. Defaults to all except the id and the label.
        edge_label: The column of `edges` to predict. Each row becomes a labelled pair.
        directed: Whether the edges are directed. By default, missing reverse edges are added.
        source: The sender column. Defaults to one with a conventional name such as "source" or
            "src", and then to the first column.
        target: The receiver column, with the analogous default.
        shared_ids: `True` confirms that equal ids in `source` and `target` are the same node.
        like: Reference data or a trained model whose features, edge types and classes to use. Its
            read options are the defaults for the other arguments.
        header: Whether the files have a header. Without one, columns are named "column 1", etc.
        separator: The field separator. By default, a comma, semicolon, tab, vertical bar or
            whitespace is detected.
        decimal: The decimal separator, `"."` or `","`, for ambiguous numbers such as 1,234.
        encoding: The text encoding of the files. Defaults to UTF-8.
        comments: `False` reads lines that start with `#` or `%` as data.
        **options: As in `from_dataframes`.

    Returns:
        A `Graph` with node features `(N, F)`, in the row order of `nodes`.

    Example:
        >>> np.savetxt("edges.csv", ["source,target", "a,b", "b,c"], fmt="%s")
        >>> graph = ks.io.read_csv("edges.csv", directed=True)
        >>> graph.node_ids.tolist(), graph.receivers.tolist()
        (['a', 'b', 'c'], [1, 2])
    """
    roles = Roles.from_arguments(
        like, label=label, features=features, edge_label=edge_label, **options
    )
    id_columns = dataframes.IdColumns(source, target, node_id, shared_ids, like)
    if decimal is not None:
        checks.validate_choice("decimal", decimal, (".", ","))
    if separator is not None and len(separator) != 1:
        raise ValueError(f"`separator` must be one character. Received: {separator!r}.")
    for name, path in (("edges", edges), ("nodes", edges if nodes is None else nodes)):
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"`{name}` must be a path. Received: {type(path).__name__}.")
    file_format: dict[str, Any] = {"header": header, "separator": separator, "decimal": decimal}
    file_format |= {"encoding": encoding, "comments": comments}
    file_format = {k: read_options.resolve_option(k, v, like) for k, v in file_format.items()}
    read: Callable[..., Table] = functools.partial(delimited.read_table, **file_format)
    stored_options = {name: value for name, value in file_format.items() if value is not None}

    def is_edge_header(row: list[str]) -> bool:
        names = [name for name in id_columns.get_ends(row) if name is not None]
        return has_names(row, names) if names else bool(column_names.find_end_pairs(row))

    def read_tables() -> dataframes.TableJoin:  # a separate scope frees the id strings early
        table = read(edges, is_header=is_edge_header, whitespace=True)
        ids = [(table, id_columns.find_ends(table, roles))]
        if nodes is not None:
            names = as_list(node_id) + as_list(label) + as_list(features)
            is_header = functools.partial(has_names, names=names)
            table = read(nodes, is_header=is_header, whitespace=table.separator == WHITESPACE)
            ids.append((table, [id_columns.find_key(table, roles)]))
        del table
        ids = _parse_ids(ids)
        _check_no_repeated_header(*ids[0])
        if file_format["header"] is None:
            _check_no_size_row(*ids[0])
            if not is_edge_header(ids[0][0].names):
                _check_header_is_not_edge(ids)
        node_table, key = (None, None) if nodes is None else (ids[1][0], ids[1][1][0])
        stored_options.update(id_columns.validate_ends(*ids[0], node_table, key))
        return dataframes.join_tables(*ids[0], node_table, key)

    joined = read_tables()
    delimited.release_memory()
    graph = joined.to_graph(roles)._with_read_options(**stored_options)
    del joined
    delimited.release_memory()
    directed = read_options.resolve_direction(directed, like)
    return read_options.apply_direction(graph, directed, default=False)


def has_names(row: list[str], names: list[Any]) -> bool:
    """Return whether `names` is not empty and `row` has them all, in any letter case."""
    return bool(names) and {str(n).casefold() for n in names} <= {c.casefold() for c in row}


def _parse_ids(ids: _Ids) -> _Ids:
    """Convert the id columns of all tables to one dtype, which the join requires."""
    columns = parsing.parse_integer_ids([t.frame[name] for t, names in ids for name in names])
    if columns[0].dtype.kind != "i":
        _check_no_text_row(ids)
        if len(ids) == 1:
            _check_no_malformed_id(*ids[0])
        return ids
    parsed = iter(columns)
    return [
        (table.replace_columns({n: next(parsed) for n in names}), names) for table, names in ids
    ]


def _check_no_repeated_header(edges: Table, ends: list[str]) -> None:
    """Raise for the header of a second file that was appended to the first."""
    if edges.frame[ends[0]].dtype.kind != "i":
        is_header = (edges.frame[ends[0]] == ends[0]) & (edges.frame[ends[1]] == ends[1])
        edges.reject_cells(ends[0], is_header.fillna(False), "Remove the repeated header row.")


def _check_no_size_row(edges: Table, ends: list[str]) -> None:
    """Raise if the first row appears to be the node and edge counts."""
    frame = edges.frame[ends]
    is_unnamed = column_names.is_positional(ends[0]) and frame[ends[0]].dtype.kind == "i"
    if is_unnamed and len(frame) > cells.LOW_CARDINALITY and frame.iat[0, 1] == len(frame) - 1:
        max_id = frame.iloc[1:].to_numpy().max()
        if frame.iat[0, 0] - max_id in (0, 1):
            raise ValueError(
                f"The first row of {edges.source} may be the node and edge counts. Pass "
                "`header=True` to skip it, or `header=False` if it is an edge."
            )


def _check_no_text_row(ids: _Ids) -> None:
    """Reject a single text row among integer ids, such as a second header, units or totals."""
    for table, names in ids:
        if len(table) <= 5:
            continue
        others = [t.frame[name] for t, columns in ids if t is not table for name in columns]
        for row, other_rows in ((slice(1), slice(1, None)), (slice(-1, None), slice(-1))):
            columns = [table.frame[name] for name in names]
            if any(parsing.all_match(c.iloc[row].dropna(), r"-?\d+") for c in columns):
                continue
            remaining = others + [column.iloc[other_rows] for column in columns]
            if all(parsing.all_match(column, r"-?\d+") for column in remaining):
                advice = "All other ids are integers. Remove the row if it is a header or a total."
                table.reject_cells(names[0], table.frame.index == table.frame.index[row][0], advice)


def _check_no_malformed_id(edges: Table, ends: list[str]) -> None:
    """Reject cells such as 1e+05 or #N/A among integer ids, which would become extra nodes."""
    head = edges.frame[ends].iloc[:1000]
    if sum(head[name].str.fullmatch(r"(?:0|-?[1-9]\d*)").sum() for name in ends) > 0.9 * head.size:
        for name in ends:
            text = edges.frame[name]
            is_malformed = text.str.fullmatch(_MALFORMED_ID).fillna(False)
            advice = "The other ids are integers. Correct this one, or list it in the `nodes` file."
            edges.reject_cells(name, is_malformed | text.isin(cells.NA_VALUES), advice)


def _check_header_is_not_edge(ids: _Ids) -> None:
    edges, ends = ids[0]
    advice = f"The id is also a column name in {edges.source}. {_HEADER_ADVICE}"
    for table, names in ids:
        for name in names:
            if table.frame[name].dtype.kind != "i":
                table.reject_cells(name, table.frame[name].isin(ends), advice)
    if len(ids) == 1 and len(edges) and not _is_unambiguous_header(edges, ends):
        raise ValueError(f"In {edges.source}: {_HEADER_ADVICE} Received: {edges.names[:6]}.")


def _is_unambiguous_header(edges: Table, ends: list[str]) -> bool:
    """Return whether the column names are conventional or differ in format from the cells."""
    head = dataclasses.replace(edges, frame=edges.frame.head(100))
    if head.frame[ends[0]].dtype.kind == "i" or column_names.is_positional(ends[0]):
        return True
    others = [head[name] for name in edges.names if name not in ends]
    if any(cells.infer_kind(column) != "text" for column in others):
        return True
    names = "".join(ends)
    for pattern in (r"\d", "@", r"\."):
        if not re.search(pattern, names) and head.frame[ends[0]].str.contains(pattern).all():
            return True
    if re.search(r"\d", names):  # `gene1,gene2` are names, but `u1,u2` above `u3,u4` is an edge
        stem = re.escape(re.sub(r"\d+", "", ends[0]))
        is_repeated = head.frame[ends[0]].str.fullmatch(rf"{stem}\d+").any()
        return bool(column_names.is_same_kind(*ends)) and not is_repeated
    is_conventional = any(column_names.is_node_name(n) or column_names.is_id(n) for n in ends)
    return is_conventional or bool(column_names.is_same_kind(*ends))
