"""The formula on plain floats, in which NaN stands for null.

A row is encoded in microseconds only if no objects are made for it. So the formula runs once, on symbols, and the
steps that it takes are written down as one flat Python function. Only numbers and our own names enter its source.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from outfold.aggregates.arithmetic import Value

Compiled = Callable[..., Sequence[Any]]

_RATIO = "{0} / {1} if {1} else nan"


def _operation(template: str) -> Any:
    return lambda trace, *operands: trace.step(template, *operands)


def _operator(template: str) -> Any:
    return lambda symbol, other: symbol.trace.step(template, symbol, other)


class Symbol:
    """The result of one step."""

    def __init__(self, trace: "Trace", name: str) -> None:
        self.trace, self.name = trace, name

    __add__ = __radd__ = _operator("{0} + {1}")
    __mul__ = __rmul__ = _operator("{0} * {1}")
    __sub__ = _operator("{0} - {1}")
    __rsub__ = _operator("{1} - {0}")
    __truediv__ = _operator(_RATIO)
    __gt__ = _operator("{0} > {1}")
    __ge__ = _operator("{0} >= {1}")
    __lt__ = _operator("{0} < {1}")
    __le__ = _operator("{0} <= {1}")
    __and__ = _operator("{0} & {1}")
    __rshift__ = _operator("{0} >> {1}")
    __getitem__ = _operator("{0}[{1}]")


class Trace:
    """An `Arithmetic` that records its steps, each only once."""

    def __init__(self, arguments: int) -> None:
        self.arguments = [Symbol(self, f"argument{number}") for number in range(arguments)]
        self._steps: dict[str, Symbol] = {}
        self._names: dict[str, Any] = {"nan": math.nan, "inf": math.inf, "sqrt": math.sqrt, "log": math.log}

    def step(self, template: str, *operands: Value) -> Symbol:
        expression = template.format(*map(_written, operands))
        return self._steps.setdefault(expression, Symbol(self, f"step{len(self._steps)}"))

    def call(self, function: Callable[..., Any], *operands: Value) -> Symbol:
        name = f"function{len(self._names)}"
        self._names[name] = function
        return self.step(f"{name}({'{}, ' * len(operands)})", *operands)

    def compiled(self, results: Iterable[Value]) -> Compiled:
        """A function from the arguments to the results, with None for null."""
        returned = [self.step("{0} + 0.0 if {0} == {0} else None", result).name for result in results]
        lines = [f"def traced({', '.join(symbol.name for symbol in self.arguments)}):"]
        lines += [f"    {symbol.name} = {expression}" for expression, symbol in self._steps.items()]
        lines.append(f"    return [{', '.join(returned)}]")
        exec("\n".join(lines), self._names)
        return self._names["traced"]

    constant = _operation("{0}")
    where = _operation("{1} if {0} else {2}")
    or_zero = _operation("{0} if {0} == {0} else 0.0")
    at_least_zero = _operation("{0} if {0} > 0 else 0.0")
    ratio = _operation(_RATIO)
    sqrt = _operation("sqrt({0}) if {0} >= 0 else nan")
    log = _operation("log({0}) if {0} > 0 else nan")
    rint = _operation("round({0}, 0)")

    def total(self, values: Iterable[Value]) -> Value:
        return reduce(operator.add, values)


def _written(operand: Value) -> str:
    if isinstance(operand, Symbol):
        return operand.name
    if operand is None:
        return "nan"
    return f"({operand if isinstance(operand, int) else float(operand)!r})"
