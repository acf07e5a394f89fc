"""Conversion of a layer's message function into a pure function of operands."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_sinc.backend import backend
from keras_sinc.backend.tensors import upcast_to_float32
from keras_sinc.batch.types import Tensor
from keras_sinc.ops.adjacency import Adjacency, ByType
from keras_sinc.ops.edge_lookup import check_row_count
from keras_sinc.ops.engines.segment import compute_slot_messages
from keras_sinc.ops.operands import RECEIVER, SHARED, Message, Operand, get_first_rows, identity


class MessageCall(NamedTuple):
    """`function(receiver, sender[, edge])`, with its node and edge tables."""

    function: Message
    receiver: Any
    sender: Any
    edge: Tensor = None

    def compute_self_loops(self, adjacency: Adjacency) -> Tensor:
        """Return each node's message to itself, with zeros as edge features, in float32."""

        def get_loop_rows(x: Any) -> Tensor:
            if isinstance(x, ByType) and x.loops is None:
                raise ValueError("With `self_loops`, a `ByType` needs its `loops`.")
            x = ops.convert_to_tensor(x.loops if isinstance(x, ByType) else x)
            return adjacency.get_loop_rows(x)

        arguments = _map_leaves(get_loop_rows, [self.receiver, self.sender])
        if self.edge is not None:
            shape = (ops.shape(adjacency.edge_set.in_degrees)[0], *self.edge.shape[1:])
            arguments.append(ops.zeros(shape, self.edge.dtype))
        return upcast_to_float32(self.function(*arguments))

    def bind_operands(
        self, adjacency: Adjacency, variables: Sequence[keras.Variable] | None, pure: bool = True
    ) -> tuple[Message, list[Operand]]:
        """Return an equivalent pure function, and its operands, which include `variables`.

        Unless `variables` are declared, a call on one row finds them, and the dict entries that
        are read. A function that draws random numbers, changes state or closes over a tensor is
        run once for all edges, and its values become the only operand.
        """
        function, operands = self.function, list[Operand]()

        def add_operand(operand: Operand) -> int:
            operands.append(operand)
            return len(operands) - 1

        def add_receiver_operand(x: Tensor) -> int:
            x = ops.convert_to_tensor(x)
            check_row_count("`receiver`", x.shape[0], "receiver", adjacency.edge_set.in_degrees)
            return add_operand(Operand(x, RECEIVER))

        structure = [
            _map_leaves(add_receiver_operand, self.receiver),
            _map_leaves(lambda x: add_operand(adjacency.make_sender_operand(x)), self.sender),
        ]
        if self.edge is not None:
            edge = adjacency.to_slots("edges", self.edge)
            structure.append(add_operand(adjacency.make_slot_operand(edge)))

        indices, is_identity = list(range(len(operands))), False
        if variables is None:
            indices, variables, is_pure, is_identity = _inspect_call(function, structure, operands)
            pure = pure and is_pure
        operands = [operands[index] for index in indices]

        def call_function(*rows: Tensor) -> Tensor:
            return function(*_substitute(structure, dict(zip(indices, rows, strict=False)).get))

        def call_with_variables(*rows: Tensor) -> Tensor:
            values = zip(variables, rows[len(indices) :], strict=True)
            with keras.StatelessScope(list(values), initialize_variables=False):
                return call_function(*rows)

        if not pure:
            values = compute_slot_messages(call_function, operands, adjacency.edge_set.by_receiver)
            return identity, [adjacency.make_slot_operand(values)]
        if is_identity or not variables:
            return identity if is_identity else call_function, operands
        shared = [Operand(ops.copy(v.value), SHARED, not v.trainable) for v in variables]
        return call_with_variables, operands + shared


def _inspect_call(
    function: Message, structure: list[Any], operands: list[Operand]
) -> tuple[list[int], list[keras.Variable], bool, bool]:
    """Return the operands and variables that `function` reads, and if it is pure or an identity."""
    rows = [ops.stop_gradient(row) for row in get_first_rows(operands)]
    accessed: dict[int, Tensor] = {}
    random_state = backend.get_random_state(rows[0])
    with _VariableReadRecorder() as scope:
        result = function(*_substitute(structure, lambda i: accessed.setdefault(i, rows[i])))
    is_stateful = scope.state_mapping or scope.losses
    is_random = backend.get_random_state(rows[0]) != random_state
    is_pure = not (is_stateful or is_random or _closes_over_tensor(function))
    is_identity = [id(row) for row in accessed.values()] == [id(result)]
    return list(accessed), list(scope.variables.values()), is_pure, is_identity


def _map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    """Return nested lists and dicts with `function` applied to each tensor or `ByType`."""
    if isinstance(structure, Mapping):
        return {key: _map_leaves(function, value) for key, value in structure.items()}
    if isinstance(structure, list | tuple) and not isinstance(structure, ByType):
        return [_map_leaves(function, value) for value in structure]
    return None if structure is None else function(structure)


def _substitute(structure: Any, get_row: Callable[[int], Tensor]) -> Any:
    """Return `structure` with `get_row(index)` for each operand index; in dicts, lazily."""
    if isinstance(structure, dict):
        return _LazyDict(structure, get_row)
    if isinstance(structure, list):
        return [_substitute(item, get_row) for item in structure]
    return None if structure is None else get_row(structure)


class _LazyDict(Mapping[Any, Any]):
    def __init__(self, structure: dict[Any, Any], get_row: Callable[[int], Tensor]) -> None:
        self._structure, self._get_row = structure, get_row

    def __getitem__(self, key: Any) -> Any:
        return _substitute(self._structure[key], self._get_row)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._structure)

    def __len__(self) -> int:
        return len(self._structure)


class _VariableReadRecorder(keras.StatelessScope):
    """Records the variables that are read. Assignments and added losses stay in the scope."""

    def __init__(self) -> None:
        super().__init__(collect_losses=True)
        self.variables: dict[int, keras.Variable] = {}

    def get_current_value(self, variable: keras.Variable) -> Tensor:
        self.variables[id(variable)] = variable
        return self.original_scope and self.original_scope.get_current_value(variable)


def _closes_over_tensor(function: Message) -> bool:
    """Return whether `function` can reach a tensor, whose gradient a recomputation would miss."""
    stack: list[Any] = [function]
    visited: dict[int, Any] = {}
    while stack:
        item = stack.pop()
        if id(item) in visited or isinstance(item, keras.Variable):
            continue
        visited[id(item)] = item
        if ops.is_tensor(item):
            return True
        if inspect.isfunction(item):
            stack += [item.__closure__, item.__defaults__]
        elif isinstance(item, types.CellType):
            with contextlib.suppress(ValueError):  # a name that is not bound yet
                stack.append(item.cell_contents)
        elif inspect.ismethod(item):
            stack += [item.__func__, item.__self__]
        elif isinstance(item, keras.Layer):
            stack += [value for value in vars(item).values() if ops.is_tensor(value)]
        elif isinstance(item, list | tuple | dict):
            stack += item.values() if isinstance(item, dict) else item
        elif isinstance(item, functools.partial):
            stack += [item.func, item.args, item.keywords]
    return False
