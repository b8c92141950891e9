"""What a framework's `target.py` declares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .prose import Phrase

Native = Any  # A tensor of the framework.
Function = Callable[..., Any]
ALL_DTYPES = ("float64", "float32", "float16", "bfloat16", "int32", "int64", "bool")
NARROW_INTEGERS = ("int8", "uint8", "int16", "uint32")
COMPLEX_DTYPES = ("complex128", "complex64")


@dataclass(frozen=True)
class Row:
    """One catalogue op in a framework. The expressions see its inputs and attributes by name, and
    variadic inputs as `xs`. They are text so that a finding can name them and a script can hold them."""

    call: str
    needs: str = "True"  # Without this, the call does not express the case, or is documented as undefined.
    negative: tuple[str, ...] = ("raise",)  # What it documents for a bad index.
    large: tuple[str, ...] = ("raise",)
    accuracy: str | None = None
    takes: str = "True"  # What the API is documented to take. Beyond it the call is made, and may refuse.
    agrees: str = "True"  # Where it means what the catalogue does. Elsewhere its own forward pass judges it.


def same_padding(window: str, dilations: str = "(1, 1)") -> str:
    """The expression for how much `same` pads the height and the width of `x`, both ends together."""
    axes = f"zip(x.shape[1:3], {window}, strides, {dilations})"
    return f"[max((n - 1) // s * s + (k - 1) * d + 1 - n, 0) if padding == 'same' else 0 for n, k, s, d in {axes}]"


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
    # (f, inputs, dys, again, earlier) -> (outputs, gradients), where f returns a list, a dy is None for an
    # output that takes no part, and `earlier` are the dys of a backward pass to run first on the same graph.
    vjp: Callable[..., tuple[list[Native], list[Native]]] | None
    # (f, inputs) -> (outputs, a function from dys to gradients, which keeps its graph)
    pullback: Callable[[Function, list[Native]], tuple[list[Native], Function]] | None = None
    # array -> a tensor in its memory
    adopt: Callable[[Any], Native] | None = None
    # (tensor, layout) -> a view with the same values
    view: Callable[[Native, str], Native] | None = None
    # gradient -> (rows, slices, shape) if it is row-sparse
    sparse_parts: Callable[[Native], tuple[Native, Native, list[int]] | None] = lambda _: None
    # The class that builds and reads its sparse tensors; see patterns.py
    pattern: Any = None
    dtypes: tuple[str, ...] = ALL_DTYPES
    row_dtypes: tuple[str, ...] = ()
    has_mutable_tensors: bool = False
    accuracy: str | None = None
    # (function, names that are taken) -> what it owns; see owned.py
    owned: Any = None
    # () -> a context for the forward passes of one case, which holds constant what the framework documents as such
    holding: Callable[[], Any] | None = None
    # () -> what keeps an op wide all through; see widening.py
    widener: Callable[[], Any] | None = None
    # Seeds the framework's global generators.
    seed: Callable[[int], None] | None = None
    # Where seeding is dear: (f, its outputs just now) -> whether f is the same without it
    needs_no_seed: Callable[[Function, list[Native]], bool] | None = None
    # (a call of a live function, which gives None if it throws) -> None; comes before any other call
    learn: Callable[[Callable[[], Any]], None] | None = None
    # (f) -> whether calling it draws random numbers
    draws_random: Callable[[Function], bool] | None = None
    # (f, inputs) -> the outputs that are marked as having no gradient
    constant_outputs: Callable[[Function, list[Native]], list[int]] | None = None
    # (f, tensor) -> whether f changes the tensor in a way that autograd follows
    follows_write: Callable[[Function, Native], bool] | None = None
    # (f, inputs, the names of the parameters among them) -> whether f frees the storage of an input or an output
    frees_storage: Callable[[Function, dict[str, Native], set[str]], bool] | None = None
    # The tensors of a live call -> None, or a function that gives fresh inputs their form. It takes the inputs and
    # the names that have been given another layout, and returns those that it replaces.
    as_made: Callable[[dict[str, Native]], Function | None] = lambda originals: None
    # () -> a function of (key, f, *args) that gives f(*args), at less cost where that is called many times
    replays: Callable[[], Function] = lambda: lambda key, f, *args: f(*args)
    # (whether the case needs 64 bits) -> a statement that sets the framework up for a user's code
    setting: Callable[[bool], str] | None = None
    # Whether it is set up for 64 bits now.
    is_wide: Callable[[], bool] = lambda: True
    # Whether a custom gradient must return one value for each positional argument, tensor or not.
    counts_positionals: bool = False
    ways: tuple[str, ...] = ("twice", "interleaved", "alias")
    # What transforms.py needs for the optional ways. Without `pure_vjp`, `vjp` runs under a transformation too.
    tools: dict[str, Function] = field(default_factory=dict)
    phrases: tuple[Phrase, ...] = (Phrase("no_gradient", kinds=NotImplementedError),)
    # (what gives a helper's name, and adds its source) -> the lines of a repro script before and after the user's file
    script_lines: Callable[[Function], tuple[list[str], list[str]]] = lambda use: ([], [])
    # () -> the ops and samples that the framework's own tests list, for an audit
    tables: Callable[[], Any] | None = None
    # How long plain calls must have taken before vmap repays what it has to compile.
    seconds_to_batch: float = 1
    complex_dtypes: tuple[str, ...] = COMPLEX_DTYPES
    traits: dict[str, bool] = field(default_factory=dict)  # More keys for the greeting.
