"""Reader for Parquet tables."""

import os
from pathlib import Path

from keras_sinc.io.tabular.table import Table


def is_parquet(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` has the suffix of a Parquet file."""
    return Path(path).suffix.lower() in (".parquet", ".pq")


def read_parquet(path: str | os.PathLike[str]) -> Table:
    """Return the table, with a stored index as a column unless that just counts rows."""
    import pandas as pd

    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=frame.index.name is None and frame.index.dtype.kind == "i")
    return Table(frame.rename(columns=str), str(path))
