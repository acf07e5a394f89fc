"""`keras-sinc predict`: a saved model's predictions, appended to the rows of the user's table."""

import itertools
from pathlib import Path
from typing import Any

import keras

from keras_sinc import GraphDataset, GraphModel
from keras_sinc.experiments.comparison import outputs, source, table_writer
from keras_sinc.experiments.comparison.task import predict_rows
from keras_sinc.io.tabular.table import is_index_column


def score_file(model_path: Path, paths: list[str], options: dict[str, Any], out: Path) -> None:
    """Write the rows of the data in `paths` to `out`, with the model's predictions.

    Args:
        model_path: A `.keras` file of a node-level or graph-level `GraphModel`.
        paths: The command's data arguments.
        options: The reader options that the user passed.
        out: The file to write.
    """
    import pandas as pd

    model_path = model_path / "model.keras" if model_path.is_dir() else model_path
    inputs = [model_path, *source.find_files(paths)]
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise ValueError(f"`--out` must not be an input file. Received: {out}.")
    if out.is_dir():
        raise ValueError(f"`--out` must be a file. Received: the directory {out}.")
    model = _load_model(model_path)
    data = source.read_source(paths, options | {"label": []}, like=model)
    level = "graph" if isinstance(data.data, GraphDataset) else "node"
    if level != model.level:
        raise ValueError(f"The model predicts per {model.level}, but `DATA` has a row per {level}.")
    values = predict_rows(model, data.data).reshape(len(data.ids), -1)
    class_names = model.class_names
    is_raw = model._infer_output_kinds().get("") != "probabilities"
    is_logits = getattr(getattr(model, "loss", None), "from_logits", bool(class_names) and is_raw)
    names = model.read_options.get("label") or []
    columns = outputs.decode_outputs(values, class_names, is_logits, names)

    frame = pd.DataFrame({"id": data.ids}) if data.table is None else data.table.frame
    if omitted_count := frame.index[-1] - frame.index[0] + 1 - len(frame):
        print(f"Omitted {omitted_count} blank or comment lines between the rows of the input.")
    frame = frame.reset_index(drop=True).rename(columns=lambda n: "" if is_index_column(n) else n)
    added = pd.DataFrame(columns, index=data.get_item_rows()).reindex(frame.index)
    added["error"] = pd.Series(data.errors or {}, dtype=object)
    for name in added.columns.intersection(frame.columns):
        alternatives = (f"{name}_{i}" for i in itertools.count(2))
        unused = next(x for x in alternatives if x not in frame and x not in added)
        added = added.rename(columns={name: unused})
        print(f"The input has a column {name!r}, so the new one is {unused!r}.")
    out.parent.mkdir(parents=True, exist_ok=True)
    table_writer.write_table(pd.concat([frame, added], axis="columns"), out)
    failures = f" {len(data.errors)} rows have an `error`." if data.errors else ""
    print(f"Scored {len(values)} of {len(frame)} rows.{failures} Wrote {out}.")


def _load_model(path: Path) -> GraphModel:
    if not path.is_file() or path.suffix != ".keras":
        raise ValueError(f"`MODEL` must be an existing .keras file. Received: {path}.")
    try:
        model = keras.saving.load_model(path.resolve())
    except Exception as error:  # zipfile, zlib, json and h5py raise unrelated types
        raise ValueError(f"{path} cannot be loaded: {str(error)[:300]}") from None
    if not isinstance(model, GraphModel) or model.level not in ("node", "graph"):
        raise ValueError(
            f"{path} must be a `GraphModel` with one node-level or graph-level output."
        )
    return model
