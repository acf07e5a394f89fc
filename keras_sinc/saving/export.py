"""Export from any backend. JAX and torch start a TensorFlow subprocess."""

import inspect
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import keras

from keras_sinc.backend import backend
from keras_sinc.saving import onnx_model, saved_model
from keras_sinc.training import keras_compat
from keras_sinc.training.schema_model import SchemaModel
from keras_sinc.validation import padding_probe

FORMATS = ("tf_saved_model", "onnx")
_REJECTED = 3  # the exit code of a subprocess whose writer raises `ConversionError`


def export_model(model: SchemaModel, path: Path, format_name: str) -> list[str]:
    """Export into a temporary directory, move the result to `path`, and return its inputs."""
    if not model.built or not model._state.schema.shapes:
        raise ValueError("The model has no weights yet. Train it or call it before `export`.")
    if is_file := format_name == "onnx":
        onnx_model.check_requirements(model)
    if path.exists() and path.is_dir() == is_file:
        expected, actual = ("file", "directory") if is_file else ("directory", "file")
        raise ValueError(f"`filepath` must be a {expected}. Received: the {actual} {path}.")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    parent = path if path.is_dir() else path.parent  # the same file system makes moves atomic
    with tempfile.TemporaryDirectory(prefix=".export-", dir=parent) as temporary:
        staged = Path(temporary, "new")
        if backend.runs_tf_graphs:
            inputs = _write_format(model, staged, format_name)
        else:
            inputs = _write_in_subprocess(model, staged, format_name)
        if path.is_dir():
            _replace_files(staged, path, Path(temporary, "old"))
        else:
            staged.replace(path)
    return inputs


def _write_format(model: SchemaModel, path: Path, format_name: str) -> list[str]:
    if format_name == "onnx":
        return onnx_model.write_onnx_model(model, path)
    return saved_model.write_saved_model(model, path)


def _replace_files(staged: Path, target: Path, backup: Path) -> None:
    """Move the `staged` files into `target`, keeping other files. Roll back if a move fails."""
    backup.mkdir()
    completed: list[tuple[Path, Path]] = []
    try:
        for i, file in enumerate([file for file in staged.rglob("*") if file.is_file()]):
            new_path = target / file.relative_to(staged)
            new_path.parent.mkdir(parents=True, exist_ok=True)
            moves = [(new_path, backup / str(i))] if new_path.is_file() else []
            for source, destination in [*moves, (file, new_path)]:
                source.replace(destination)
                completed.append((source, destination))
    except BaseException:
        for source, destination in reversed(completed):
            destination.replace(source)
        raise


def _write_in_subprocess(model: SchemaModel, staged: Path, format_name: str) -> list[str]:
    import cloudpickle  # unlike pickle, it serializes classes that a script or a notebook defines

    model.save(model_path := staged.with_name("model.keras"))
    reference = padding_probe.compute_reference(model)
    job = model_path, staged, format_name, _collect_custom_objects(model), reference
    command = [sys.executable, "-c", f"from {__name__} import _run_subprocess; _run_subprocess()"]
    env = os.environ | {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(sys.path)}
    env["CUDA_VISIBLE_DEVICES"] = "-1"  # this process may have reserved the GPU's memory
    process = subprocess.run(command, input=cloudpickle.dumps(job), env=env, capture_output=True)
    if process.returncode not in (0, _REJECTED):
        log = process.stderr.decode(errors="replace")
        raise RuntimeError(
            "The model could not be rebuilt on TensorFlow, which writes the export. That needs "
            "TensorFlow installed, and layers that use `keras.ops` alone and have a complete "
            f"`get_config`.\n\n{log[max(log.rfind('Traceback (most recent'), 0) :]}"
        )
    result = json.loads(process.stdout.splitlines()[-1])
    if process.returncode:
        raise onnx_model.ConversionError(result)
    return list(result)


def _collect_custom_objects(model: SchemaModel) -> dict[str, Any]:
    """Return the user-defined classes and functions that the model's config may name."""
    values = list(model._state.arguments.values())
    for layer in [model, *keras_compat.flatten_layers(model)]:
        values += [layer, *vars(layer).values(), *getattr(layer, "operations", ())]
    custom_objects = {}
    for value in values:
        if inspect.isfunction(value) or hasattr(value, "get_config"):
            value = value if inspect.isfunction(value) or inspect.isclass(value) else type(value)
            is_builtin = (value.__module__ or "").split(".")[0] in ("keras", "keras_sinc")
            if not is_builtin and not inspect.ismethod(getattr(value, "__wrapped__", None)):
                custom_objects[keras.saving.get_registered_name(value)] = value
    return custom_objects


def _run_subprocess() -> None:
    """Write the export. The pickle on stdin is trusted: the parent process wrote it."""
    import cloudpickle

    model_path, staged, format_name, objects, reference = cloudpickle.load(sys.stdin.buffer)
    keras.saving.get_custom_objects().update(objects)
    model = keras.saving.load_model(model_path, compile=False, safe_mode=False)
    padding_probe.check_reference(model, reference)
    try:
        print("\n", json.dumps(_write_format(model, staged, format_name)), sep="")
    except onnx_model.ConversionError as error:
        print("\n", json.dumps(str(error)), sep="")
        sys.exit(_REJECTED)
