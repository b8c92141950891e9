"""What a framework's module declares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Native = Any  # A tensor of the framework.
ALL_DTYPES = ("float64", "float32", "float16", "bfloat16", "int32", "int64", "bool")


@dataclass(frozen=True)
class Row:
    """One catalogue op in a framework. The expressions see its inputs and attributes by name, and
    variadic inputs as `xs`. They are text so that a finding can name them and a script can hold them."""

    call: str
    needs: str = "True"  # What the native API is documented to cover.
    negative: tuple[str, ...] = ("raise",)  # What it documents for a bad index.
    large: tuple[str, ...] = ("raise",)
    accuracy: str | None = None


def same_name(prefix: str, names: str, arguments: str = "x") -> dict[str, Row]:
    """Rows for ops that take their arguments in order. `ours=theirs` gives another name."""
    pairs = [(name.split("=")[0], name.split("=")[-1]) for name in names.split()]
    return {ours: Row(f"{prefix}.{theirs}({arguments})") for ours, theirs in pairs}


@dataclass(frozen=True)
class Framework:
    """The functions use only what `preamble` imports: repro scripts contain their source."""

    name: str
    version: str
    preamble: str
    rows: dict[str, Row]
    tensor: Callable[[Any, str], Native]  # (array or nested list, dtype name)
    to_numpy: Callable[[Native], Any]
    # (f, inputs, dys) -> (outputs, gradients), where f returns a list and a dy is None for integers.
    vjp: Callable[..., tuple[list[Native], list[Native]]] | None
    # (tensor, layout) -> a view with the same values
    view: Callable[[Native, str], Native] | None = None
    # gradient -> (rows, slices, shape) if it is row-sparse
    sparse_parts: Callable[[Native], tuple[Native, Native, list[int]] | None] = lambda _: None
    dtypes: tuple[str, ...] = ALL_DTYPES
    row_dtypes: tuple[str, ...] = ()
    has_mutable_tensors: bool = False
    accuracy: str | None = None
    traits: dict[str, bool] = field(default_factory=dict)  # More keys for the greeting.
