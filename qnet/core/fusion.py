"""Compiles consecutive element-wise statements into one Numba loop, which is cached on disk."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from qnet.core.arrays import Ints
from qnet.core.checksums import compute_checksum
from qnet.core.jit import bind_kernel, define_kernel
from qnet.core.rows import Rows
from qnet.core.tracing import Operand, Statement, Vector

_BOOLEAN_OPERATION = re.compile("less|greater|equal|not_equal|logical_|bitwise_|invert|is|signbit")
_FLAT_LOOP = "    for j in range(size):"
_ROW_LOOP = """    for row in range(len(send_rounds)):
        if send_rounds[row] < 0:
            continue
        for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):"""


def bind_statements(
    statements: Sequence[Statement], rows: Rows, send_rounds: Ints | None = None
) -> Callable[[], None]:
    """Return a function that runs `statements` in one pass over `rows`, the layout of their targets.

    Rows whose entry in `send_rounds` is negative are skipped. Numbers are passed as arguments, so
    runs that differ only in their gains share one compiled kernel.
    """
    tracer, is_scalar = statements[0].target.tracer, statements[0].target.is_scalar
    arguments: dict[str, Any] = {}
    array_names: dict[int, str] = {}
    coefficients: list[Callable[[int], float]] = []

    def format_operand(operand: Operand, is_read: bool = True) -> str:
        if not isinstance(operand, Vector):
            arguments[name := f"number_{len(arguments)}"] = operand
            return name
        if operand.operation == "coefficient":
            coefficients.append(operand.compute_value)
            return f"coefficient_{len(coefficients) - 1}"
        if not operand.is_stored:
            return format_operation(operand)
        name = array_names.setdefault(id(operand.array), f"array_{len(array_names)}")
        arguments[name] = operand.array
        element = f"{name}[{'row' if operand.is_scalar and not is_scalar else 'j'}]"
        return f"({element} != 0)" if is_read and _BOOLEAN_OPERATION.match(operand.operation) else element

    def format_operation(vector: Vector) -> str:
        operands = list(map(format_operand, vector.operands))
        if vector.operation == "where":
            return "({1} if {0} else {2})".format(*operands)
        return f"np.{vector.operation}({', '.join(operands)})"

    body = "".join(
        f"\n            {format_operand(target, is_read=False)} = "
        + (format_operation(target) if target is value else format_operand(value))
        for target, value, _ in statements
    )
    if send_rounds is None and "[row]" not in body:
        loop, arguments["size"] = _FLAT_LOOP, rows.size
    else:
        loop, arguments["starts"] = _ROW_LOOP, rows.starts
        arguments["send_rounds"] = np.zeros(len(rows), np.int64) if send_rounds is None else send_rounds
    parameters = ", ".join([*arguments, *(f"coefficient_{index}" for index in range(len(coefficients)))])
    compiled = _compile_function(f"({parameters}):\n{loop}{body}")
    run = bind_kernel(compiled, *arguments.values(), call_types=(float,) * len(coefficients))
    return (lambda: run(*[float(compute(tracer.index)) for compute in coefficients])) if coefficients else run


@cache
def _compile_function(source: str) -> Any:
    """`source` follows the function's name. The name is its checksum, which keys the disk cache."""
    return define_kernel(f"fused_{compute_checksum(source.encode())}", source, bind_statements, np=np)
