"""An ONNX graph under construction, whose shapes may be multiples of the batch size."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from matinee.errors import InputError
from matinee.extras import import_extra

(BATCH,) = jax.export.symbolic_shape("batch")

_OPSET, _IR_VERSION = 18, 8  # of ONNX 1.13, so that runtimes of some age can read the file


class Unsupported(InputError):
    """An operation that we cannot write in ONNX."""

    def __init__(self, *operations: str) -> None:
        super().__init__(
            f"The policy uses {', '.join(operations)}, which cannot be written in ONNX yet: "
            "express that part of the network in other operations."
        )


class Tensor(NamedTuple):
    """A value that is known only when the graph runs. Constants are NumPy arrays."""

    name: str
    shape: Any = None
    dtype: Any = None


Value = Tensor | np.ndarray


def held_as(dtype: Any) -> np.dtype:
    """The type that such values have inside the graph. TensorRT allows bytes only as inputs and outputs."""
    return np.dtype(np.float32 if dtype == np.uint8 else dtype)


class Graph:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._onnx = import_extra("onnx", extra="onnx", purpose="Export")
        self._declared = inputs
        self._nodes: list[Any] = []
        self._constants: dict[tuple[Any, ...], Any] = {}
        self.inputs: list[Value] = [self.cast(x, held_as(x.dtype)) for x in inputs]

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> Tensor:
        """Add one node, and give its result."""
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(kind, map(self._name, inputs), [name], **attributes))
        return Tensor(name)

    def cast(self, x: Value, dtype: Any) -> Value:
        if x.dtype is not None and x.dtype == dtype:
            return x
        return Tensor(self.op("Cast", x, to=self._type(dtype)).name, x.shape, np.dtype(dtype))

    def transpose(self, x: Value, order: Sequence[int] | np.ndarray) -> Value:
        order = [int(axis) for axis in order]
        if order == sorted(order):
            return x
        if isinstance(x, np.ndarray):
            return x.transpose(order)
        shape = x.shape and tuple(x.shape[axis] for axis in order)
        return Tensor(self.op("Transpose", x, perm=order).name, shape, x.dtype)

    def reshape(self, x: Value, shape: Sequence[Any]) -> Value:
        if x.shape == (shape := tuple(shape)):
            return x
        if isinstance(x, np.ndarray):
            return x.reshape(shape)
        inferable = sum(map(jax.export.is_symbolic_dim, shape)) == 1 and 0 not in shape
        sizes = [-1 if inferable and jax.export.is_symbolic_dim(n) else n for n in shape]
        return Tensor(self.op("Reshape", x, self.integers(sizes), allowzero=1).name, shape, x.dtype)

    def broadcast(self, x: Value, shape: Sequence[Any]) -> Value:
        return x if x.shape == tuple(shape) else self.op("Expand", x, self.integers(shape))

    def integers(self, numbers: Sequence[Any]) -> Value:
        """A vector of sizes or indices, each a number or a multiple of `BATCH`."""
        if is_static(numbers):
            return np.array(numbers, np.int64)
        factors = [n // BATCH if jax.export.is_symbolic_dim(n) else 0 for n in numbers]
        offsets = [n - factor * BATCH for n, factor in zip(numbers, factors, strict=True)]
        batch = self.op("Shape", self.inputs[0], end=1)
        return self.op("Add", self.op("Mul", batch, self.integers(factors)), self.integers(offsets))

    def integer(self, number: Any) -> Value:
        return self.reshape(self.integers([number]), ())

    def iota(self, shape: Sequence[Any], axis: int) -> Value:
        """0, 1, 2, … along one axis of `shape`, and of size 1 along the others."""
        steps = self.op("Range", self.integer(0), self.integer(shape[axis]), self.integer(1))
        return self.reshape(steps, [n if i == axis else 1 for i, n in enumerate(shape)])

    def model(self, outputs: Mapping[Tensor, Value]) -> Any:
        """The finished model, given each declared output's value."""
        helper = self._onnx.helper
        ends = [self._end(out, x) for out, x in outputs.items()]
        inputs, results = ([self._declare(x) for x in side] for side in (self._declared, outputs))
        graph = helper.make_graph(self._nodes + ends, "policy", inputs, results, self._constants.values())
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="matinee")

    def _end(self, out: Tensor, x: Value) -> Any:
        """The node that gives a value the name and the type of its output."""
        kind, attributes = (
            ("Identity", {}) if x.dtype == out.dtype else ("Cast", {"to": self._type(out.dtype)})
        )
        return self._onnx.helper.make_node(kind, [self._name(x)], [out.name], **attributes)

    def _name(self, x: Value) -> str:
        if isinstance(x, Tensor):
            return x.name
        if (key := (x.dtype, x.shape, x.tobytes())) not in self._constants:
            self._constants[key] = self._onnx.numpy_helper.from_array(x, f"constant_{len(self._constants)}")
        return self._constants[key].name

    def _declare(self, x: Tensor) -> Any:
        return self._onnx.helper.make_tensor_value_info(x.name, self._type(x.dtype), ["batch", *x.shape[1:]])

    def _type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def is_static(shape: Sequence[Any]) -> bool:
    return not any(map(jax.export.is_symbolic_dim, shape))
