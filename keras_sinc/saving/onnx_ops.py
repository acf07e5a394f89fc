"""Conversions of TensorFlow operations to ONNX, as `custom_op_handlers` of tf2onnx."""

from typing import Any

import numpy as np

_INT32, _INT64, _BOOL = 6, 7, 9  # values of `onnx.TensorProto.DataType`


def _convert_select(graph: Any, node: Any, *_: Any) -> None:
    """Emit `Where`. tf2onnx would multiply by the mask, which turns a masked infinity into NaN."""
    if graph.get_dtype(node.output[0]) != _BOOL:
        node.type = "Where"
        return
    condition, *branches = node.input  # ONNX Runtime has no `Where` for booleans
    branches = [_add_node(graph, "Cast", x, to=_INT32) for x in branches]
    selected = _add_node(graph, "Where", condition, *branches)
    _replace_node(graph, node, _add_node(graph, "Cast", selected, to=_BOOL))


def _convert_segment_reduction(graph: Any, node: Any, *_: Any) -> None:
    """Emit a scatter. tf2onnx would pad every segment to the longest, as for a hub's degree."""
    from tf2onnx import utils

    def add_constant(values: Any, dtype: Any = np.int64) -> str:
        return str(graph.make_const(utils.make_name("const"), np.array(values, dtype)).output[0])

    (values, ids, count), is_sum = node.input, node.type.endswith("Sum")
    dtype = np.dtype(utils.map_onnx_to_numpy_type(graph.get_dtype(values)))
    lowest = (np.finfo if dtype.kind == "f" else np.iinfo)(dtype).min
    count = _add_node(
        graph, "Reshape", _add_node(graph, "Cast", count, to=_INT64), add_constant([1])
    )
    # The id -1, which TensorFlow drops, addresses an additional last row.
    row_count = _add_node(graph, "Add", count, add_constant([1]))
    shape = _add_node(
        graph, "Concat", row_count, _add_node(graph, "Shape", values, start=1), axis=0
    )
    total = _add_node(graph, "Expand", add_constant(0 if is_sum else lowest, dtype), shape)
    if axes := list(range(1, graph.get_rank(values))):
        ids = _add_node(graph, "Unsqueeze", ids, add_constant(axes))
    ids = _add_node(graph, "Expand", ids, _add_node(graph, "Shape", values))
    reduction = "add" if is_sum else "max"
    total = _add_node(graph, "ScatterElements", total, ids, values, reduction=reduction)
    _replace_node(graph, node, _add_node(graph, "Slice", total, add_constant([0]), count))


def _add_node(graph: Any, operation: str, *inputs: str, **attributes: Any) -> str:
    return str(graph.make_node(operation, list(inputs), attributes).output[0])


def _replace_node(graph: Any, node: Any, output: str) -> None:
    graph.copy_shape(node.output[0], output)
    graph.copy_dtype(node.output[0], output)
    graph.replace_all_inputs(node.output[0], output)
    graph.remove_node(node.name)


HANDLERS: dict[str, tuple[Any, list[Any]]] = {
    "SelectV2": (_convert_select, []),
    "UnsortedSegmentSum": (_convert_segment_reduction, []),
    "UnsortedSegmentMax": (_convert_segment_reduction, []),
}
