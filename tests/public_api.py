"""The public names and their arguments. `python -m tests.public_api` rewrites the snapshot."""

import functools
import inspect
from pathlib import Path

import keras_sinc as ks

SNAPSHOT = Path(__file__).with_name("public_api.txt")
# The classes whose members users call or override. Other layers and loaders only have arguments.
CLASSES_WITH_MEMBERS = ("GNN", "Graph", "GraphDataset", "GraphModel", "GraphLayer", "NCMP")
NCMP_HOOKS = "build_weights contextualize message prepare prepare_receiver summarize update"


def iterate_public_objects(module=ks, prefix="ks"):
    """Yield the dotted name and the object of each exported function and class."""
    for name in module.__all__:
        value, path = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(value):
            yield from iterate_public_objects(value, path)
        else:
            yield path, value


def _format_signature(path, function):
    parameters = inspect.signature(function).parameters.values()
    return f"{path}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])}"


def _describe_members(path, cls):
    own_classes = [base for base in cls.__mro__ if base.__module__.startswith("keras_sinc")]
    names = {name for base in own_classes for name in vars(base) if not name.startswith("_")}
    for name in NCMP_HOOKS.split() if cls is ks.layers.NCMP else sorted(names):
        member = getattr(cls, name)
        if isinstance(member, property | functools.cached_property):
            yield f"{path}.{name}: property"
        elif callable(member):
            yield _format_signature(f"{path}.{name}", member)
        else:
            yield f"{path}.{name} = {member!r}"


def describe_api():
    """Yield a line per function, constructor, method, hook and property."""
    for path, value in iterate_public_objects():
        is_custom = inspect.isclass(value) and not issubclass(value, tuple)
        yield _format_signature(path, value.__init__ if is_custom else value)
        if value.__name__ in CLASSES_WITH_MEMBERS:
            yield from _describe_members(path, value)


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(describe_api()) + "\n")
