"""A loaded case as a function of its inputs."""

from __future__ import annotations

import contextlib
import functools
import re
from typing import Any, NamedTuple

from ..errors import Unsupported
from ..framework import Framework, Function, Native
from ..wire.channel import Json
from .binding import Binding, accepts, bind, misfit, names_of
from .copies import Copies
from .owned import Owned
from .passes import Tensors, flatten, nested
from .python_seeds import PythonSeeds
from .sparse import Sparse

NOTHING_HELD = contextlib.nullcontext()


class UserOp(NamedTuple):
    function: Function
    is_imported: bool = False
    owned: Owned | None = None  # Where that is known already.
    dress: Function | None = None  # From `Framework.as_made`.
    remarks: Json | None = None  # What the answer to a plain forward pass says besides.


def decode_attribute(value: Any) -> Any:
    if isinstance(value, list):
        return [decode_attribute(item) for item in value]
    return float(value) if value in ("nan", "inf", "-inf") else value


@functools.cache
def namespace_of(preamble: str) -> dict[str, Any]:
    namespace: dict[str, Any] = {}
    exec(preamble, namespace)
    return namespace


@functools.cache
def compile_row(preamble: str, parameters: tuple[str, ...], expression: str) -> Function:
    # The parameters come from the catalogue's signature and the expression from a table: no text of a spec.
    code = compile(f"lambda {', '.join(parameters)}: {expression}", "gradcheck_adapter/row", "eval")
    function: Function = eval(code, namespace_of(preamble))
    return function


class Step:
    """One node of the graph."""

    def __init__(
        self, node: Json, framework: Framework, user_ops: dict[str, UserOp], owned: Owned, sparse: Sparse
    ) -> None:
        self.framework, self.sparse = framework, sparse
        self.op: str = node["op"]
        self.sources: dict[str, str] = node["inputs"]
        self.outs: list[str] = node["outs"]
        self.attributes = {name: decode_attribute(value) for name, value in node["attrs"].items()}
        self.row = None if self.op in user_ops else framework.rows[self.op]
        self.is_variadic = self.row is not None and "x0" in self.sources
        self.binding = Binding([], {})
        self.is_imported = False
        self.nests = False
        self.in_order: list[str] | None = None  # The sources, where they are all the arguments and go by position.
        if self.row is None:
            self.function, self.is_imported, known = user_ops[self.op][:3]
            if known is None:
                self.sources = {name: source for name, source in self.sources.items() if name not in owned.parameters}
            self.call = f"{self.op}({', '.join([*self.sources, *self.attributes])})"
            if node["catalogue"]:
                self._drop_attributes_it_lacks(node["defaults"])
            # `pair.0` and `pair.1` are the members of the argument `pair`.
            self.nests = any(
                "." in name and not accepts(self.function, name) for name in [*self.sources, *self.attributes]
            )
            self.binding = self.bind(self.function)
            if not (self.attributes or self.nests or sparse.patterns) and self.sources.keys() == set(
                self.binding.positional
            ):
                self.in_order = [self.sources[name] for name in self.binding.positional]
        else:
            self.parameters = (*(["xs"] if self.is_variadic else self.sources), *self.attributes)
            self.function = compile_row(framework.preamble, self.parameters, self.row.call)
            self.call = self.row.call

    def bind(self, function: Function, given_first: int = 0) -> Binding:
        inputs, attributes = (
            [name.split(".")[0] if self.nests else name for name in names] for names in (self.sources, self.attributes)
        )
        return bind(function, list(dict.fromkeys(inputs)), attributes, given_first)

    def misfit(self) -> str | None:
        given = [name.split(".")[0] if self.nests else name for name in [*self.sources, *self.attributes]]
        fault = None if self.row else misfit(self.function, self.binding, list(dict.fromkeys(given)))
        return fault and f"{self.op}{fault}; name the case's inputs and attrs after its parameters"

    def _drop_attributes_it_lacks(self, defaults: list[str]) -> None:
        for name in [name for name in self.attributes if not accepts(self.function, name)]:
            if name not in defaults:
                raise Unsupported(f"the function {self.op} has no parameter '{name}'")
            del self.attributes[name]

    def arguments(self, values: Tensors) -> dict[str, Any]:
        if self.sparse.patterns:
            values = self.sparse.assembled(values, self.sources.values())
        arguments = {name: values[source] for name, source in self.sources.items()}
        if self.is_variadic:
            arguments = {"xs": list(arguments.values())}
        arguments.update(self.attributes)
        return nested(arguments) if self.nests else arguments

    def holds(self, condition: str, values: Tensors) -> bool:
        try:
            return bool(compile_row(self.framework.preamble, self.parameters, condition)(**self.arguments(values)))
        except (IndexError, TypeError, ValueError, ZeroDivisionError):
            return True  # Arguments this malformed are for the framework to refuse.

    def apply(self, values: Tensors) -> tuple[Any, list[Native]]:
        """The result as it came, and its tensors, which are also stored under the node's names."""
        if self.is_imported and not any(
            re.search("float|complex", str(getattr(values[name], "dtype", ""))) for name in self.sources.values()
        ):
            raise Unsupported(
                f"{self.op} is imported and not defined by the file, so it is called only with a float tensor"
            )
        if self.in_order is None:
            result = self.binding.call(self.function, self.arguments(values))
        else:
            result = self.function(*[values[source] for source in self.in_order])
        outputs = flatten(result, self.framework.vjp is None) or flatten(result, True)
        if not outputs and not isinstance(result, (list, tuple)):
            raise TypeError(f"the op returned {result!r:.60}, which holds no tensor")
        if self.outs:
            if len(self.outs) != len(outputs):
                raise ValueError(f"{self.op} has {len(outputs)} outputs, but the graph names {len(self.outs)}")
            values.update(zip(self.outs, outputs))
        return result, outputs if self.outs else self.sparse.results(outputs)


def owned_by(nodes: list[Json], framework: Framework, user_ops: dict[str, UserOp]) -> Owned:
    ops = [(user_ops[node["op"]], node) for node in nodes if node["op"] in user_ops]
    if ops and ops[0][0].owned:
        return ops[0][0].owned
    if not ops or not framework.owned:
        return Owned(None, [])
    # An input that is no argument of its function may name one of its parameters.
    taken = [
        source
        for op, node in ops
        for name, source in node["inputs"].items()
        if name.split(".")[0] in (names_of(op.function) or ()) and accepts(op.function, name)
    ]
    owned: Owned = framework.owned(
        ops[0][0].function if len(ops) == 1 else {node["op"]: op.function for op, node in ops}, taken
    )
    return owned


class Program:
    def __init__(self, nodes: list[Json], framework: Framework, user_ops: dict[str, UserOp], sparse: Sparse) -> None:
        self.framework, self.sparse = framework, sparse
        self.user_ops = user_ops
        self.nodes = nodes
        self.owned = owned_by(nodes, framework, user_ops)
        self.steps = [Step(node, framework, user_ops, self.owned, sparse) for node in nodes]
        self.is_users = any(step.row is None for step in self.steps)
        # Inputs that the op changes with autograd's knowledge, which torch allows only on a copy of a leaf.
        self.declared_writes: list[str] = []
        self.other_meaning = ""
        self.seed = framework.seed
        self.python_seeds = PythonSeeds()
        self.copy = Copies(framework)
        self.has_run = False
        self.has_pure_gradient = False
        self.compiled: dict[str, Function] = {}
        self.was_unbuilt = False
        self.frees_storage = False  # If so, it gets copies of its inputs, and its outputs are copied.
        self.dress = next((user_ops[step.op].dress for step in self.steps if step.row is None), None)
        self.replay = framework.replays()
        self.holding = framework.holding if self.is_users else None
        self.held: Any = None  # From `holding`, if the op has anything to hold.
        self.around: Function | None = None  # (f, inputs) -> outputs. It holds the stops, or watches for a place.

    def start(self, inputs: Tensors, seed: int) -> Tensors:
        """Every call starts from the same random state."""
        if self.is_users:
            self.python_seeds.start_call(int(seed))
            if self.seed:
                self.seed(int(seed))
            self.owned.start(inputs)
        values = inputs.copy()
        for name in self.copied(inputs):
            values[name] = values[name].clone()
        return values

    def copied(self, inputs: Any) -> list[str]:
        if self.frees_storage:
            return [name for name in inputs if name not in self.owned.parameters]
        return self.declared_writes

    def dressed(self, inputs: Tensors) -> Tensors:
        return {**inputs, **self.dress(inputs, ())} if self.dress else inputs

    def evaluate(self, inputs: Tensors) -> list[Native]:
        """One of many forward passes."""
        outputs: list[Native] = self.replay("forward", self, inputs)
        return outputs

    def __call__(self, inputs: Tensors, seed: int = 0) -> list[Native]:
        values = self.start(inputs, seed)
        with self.held or NOTHING_HELD:
            # A call with another seed only keeps the checked one company.
            outputs = self.around(self.apply, values) if self.around and not seed else self.apply(values)
        return [y * True for y in outputs] if self.frees_storage else outputs  # Unlike a clone, it copies dy too.

    def apply(self, values: Tensors) -> list[Native]:
        for step in self.steps:
            outputs = step.apply(values)[1]
        return outputs

    def pure(self) -> Function:
        """For after `start`, with nothing in it that a transformation cannot trace. A compiler keeps what it
        makes with the code object, so each has its own."""
        steps, copied = self.steps, self.copied({source for step in self.steps for source in step.sources.values()})
        start = self.owned.start if self.owned.is_functional else None
        results = self.sparse.results if self.sparse.has_results else list

        def run(inputs: Tensors) -> list[Native]:
            if start is not None:
                start(inputs)
            values = {name: tensor.clone() if name in copied else tensor for name, tensor in inputs.items()}
            for step in steps:
                outputs = flatten(step.binding.call(step.function, step.arguments(values)))
                for name, output in zip(step.outs, outputs):
                    values[name] = output
            return results(outputs)

        run.__code__ = run.__code__.replace()
        return run

    def run_within_coverage(self, inputs: Tensors) -> list[Native]:
        """The same, but it asks of each row whether the framework covers these arguments."""
        if not self.has_run:
            self.seed = self.framework.seed
        values = self.start(inputs, 0)
        held = self.holding() if self.holding and not self.has_run else self.held
        with held or NOTHING_HELD, self.sparse.at_own_point():
            outputs = self.apply_within_coverage(values)
        self.held = held if held and held.notes else None
        is_first, self.has_run = not self.has_run, True
        if self.is_users and self.framework.needs_no_seed and is_first:
            self.seed = None
            if not self.framework.needs_no_seed(lambda: self(inputs), outputs):
                self.seed = self.framework.seed
        return outputs

    def apply_within_coverage(self, values: Tensors) -> list[Native]:
        for step in self.steps:
            row = step.row
            if row and not step.holds(row.needs, values):
                raise Unsupported(f"{row.call} needs {row.needs}")
            if row and not step.holds(row.agrees, values):
                self.other_meaning = f"{row.call} means what the catalogue does only if {row.agrees}"
            try:
                outputs = step.apply(values)[1]
                if row and row.takes != "True":
                    for output in outputs:
                        self.framework.to_numpy(output)  # A lazy framework refuses only now.
            except Exception:
                if row and not step.holds(row.takes, values):
                    raise Unsupported(f"{row.call} needs {row.takes}") from None
                if self.other_meaning:
                    raise Unsupported(self.other_meaning) from None
                raise
        return outputs

    def pass_attributes_by_keyword(self) -> None:
        for step in self.steps:
            positional = list(step.binding.positional)
            while positional and positional[-1] in step.attributes:
                positional.pop()
            step.binding = step.binding._replace(positional=positional)
