"""A table with case-insensitive column lookup and per-cell error messages."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from keras_sinc.graph.fields import Array

Column = Any  # a `pandas.Series`

# As in `weight:float`, the headers of Neo4j and Neptune.
_TYPE_SUFFIX = re.compile(r":(int|long|short|byte|float|double|bool(ean)?|string|date(time)?)$")


@dataclasses.dataclass(frozen=True)
class Table:
    """A `pandas.DataFrame` with string column names.

    Attributes:
        frame: The cells. Its index identifies rows in error messages.
        source: The argument or file name, for error messages.
        row_name: The term for a row in error messages, such as "node".
        parse: Converts a text column to its inferred type. It runs only on accessed columns.
        separator: The file's field separator.
        is_bipartite: Whether the file declares separate id spaces for its first two columns.
    """

    frame: Any
    source: str
    row_name: str = "row"
    parse: Callable[["Table", str], Column] | None = None
    separator: str | None = None
    is_bipartite: bool = False

    def __post_init__(self) -> None:
        for name, count in Counter(self.names).items():
            if count > 1:
                raise ValueError(f"{self.source} has {count} columns named {name!r}. Rename them.")

    @classmethod
    def from_frame(cls, frame: Any, argument: str) -> Self:
        """Wrap the `DataFrame` or Arrow table that the user passed as `argument`."""
        import pandas as pd
        import pyarrow as pa

        if isinstance(frame, pa.Table):
            frame = frame.to_pandas()
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(f"`{argument}` must be a DataFrame. Received: {type(frame).__name__}.")
        return cls(frame.rename(columns=lambda name: str(name).strip()), f"`{argument}`")

    @functools.cached_property
    def names(self) -> list[str]:
        """The column names."""
        return list(self.frame.columns)

    @functools.cached_property
    def _name_lookup(self) -> dict[str, str]:
        untyped = {_TYPE_SUFFIX.sub("", name.casefold()): name for name in self.names}
        return untyped | {n.casefold(): n for n in self.names} | {n: n for n in self.names}

    def find_column(self, name: Any) -> str | None:
        """Return the column named `name`, falling back to a case-insensitive match."""
        name = str(name).strip()
        return self._name_lookup.get(name, self._name_lookup.get(name.casefold()))

    def require_column(self, argument: str, name: Any) -> str:
        """Return the column that matches `name`, or raise `ValueError` that names `argument`."""
        if (column := self.find_column(name)) is None:
            raise ValueError(
                f"`{argument}` must be a column of {self.source}: {self.names[:20]}. Received: "
                f"{name!r}."
            )
        return column

    def reject_cells(self, name: str, mask: Array, advice: str) -> None:
        """Raise `ValueError` for the first row of column `name` with a true value in `mask`."""
        if np.any(mask):
            index = np.argmax(mask.any(axis=1) if mask.ndim > 1 else mask)
            cell = self.frame[name].iloc[[index]]
            value = "an empty cell" if cell.isna().item() else repr(cell.tolist()[0])
            location = f"{self.row_name} {cell.index.tolist()[0]!r} of {self.source}"
            raise ValueError(f"Invalid {name!r} at {location}. {advice} Received: {value}.")

    def replace_columns(self, columns: dict[str, Column]) -> Self:
        """Return a table with `columns` replaced or appended."""
        return dataclasses.replace(self, frame=self.frame.assign(**columns))

    def append_parsed(self, columns: dict[str, Any]) -> Self:
        """Return a table with further `columns`, which have their final type."""
        import pandas as pd

        frame = pd.concat([self.frame, pd.DataFrame(columns, self.frame.index)], axis="columns")
        parse = self.parse

        def parse_text(table: Table, name: str) -> Column:
            return table.frame[name] if name in columns or parse is None else parse(table, name)

        return dataclasses.replace(self, frame=frame, parse=parse_text)

    def select_rows(self, mask: Any) -> Self:
        """Return a table of the rows where `mask` is true."""
        return dataclasses.replace(self, frame=self.frame[np.asarray(mask)])

    def drop_columns(self, names: list[str]) -> Self:
        """Return a table without the columns `names`."""
        return dataclasses.replace(self, frame=self.frame.drop(columns=names))

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, name: str) -> Column:
        return self.frame[name] if self.parse is None else self.parse(self, name)


def is_index_column(name: str) -> bool:
    """Return whether `name` is pandas' name for the unnamed index column of pandas or R."""
    return name == "Unnamed: 0"
