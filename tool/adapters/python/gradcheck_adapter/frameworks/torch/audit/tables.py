"""The public ops and modules that PyTorch's own tests list, read from the installed package."""

from __future__ import annotations

import functools
import inspect
import json
import operator
from typing import Any

from gradcheck_adapter.audit.public_api import resolve
from gradcheck_adapter.framework import Function
from gradcheck_adapter.repro.script import is_plain_keyword, source_of
from gradcheck_adapter.run import passes
from gradcheck_adapter.run.owned import Owned
from gradcheck_adapter.run.program import Step, UserOp

from . import calls as torch_calls
from .calls import arranged, call_as_tested, call_function, call_layer, read_tables, results_of
from .samples import batch_of
from .sparse_samples import formats_taken, sparse_batch


class Code(str):
    """Stands for a tensor in the text of a call."""

    def __repr__(self) -> str:
        return str(self)


def public_name(entry: Any) -> str | None:
    is_private = any(part.startswith("_") and not part.endswith("__") for part in entry.name.split("."))
    names = (f"torch.{entry.name}", f"torch.Tensor.{entry.name}")
    takes_it = (name for name in names if callable(resolve(name)) or inspect.isdatadescriptor(resolve(name)))
    return None if is_private else next(takes_it, None)


class Tables:
    def __init__(self) -> None:
        ops, layers = read_tables()
        self.entries: dict[str, list[Any]] = {}
        for entry in [*(op for op in ops if op.supports_autograd), *layers]:
            if name := public_name(entry):
                self.entries.setdefault(name, []).append(entry)
        for entries in self.entries.values():
            # Such a variant holds those of an op's samples for which its result is defined.
            entries[:] = [entry for entry in entries if getattr(entry, "variant_test_name", "") == "grad"] or entries
        # A module's parameters are inputs of the case, so that they are mutated and shrunk too.
        self.ops = {name: UserOp(self.function_for(name), owned=Owned(None, [])) for name in self.entries}

    def samples(self, op: str, seed: int, format: str | None = None, is_untried: bool = False) -> str:
        entries, call = self.entries[op], None if is_untried else self.ops[op].function
        specs = (
            sparse_batch(entries, resolve(op), call, format, seed) if format else batch_of(entries, resolve(op), seed)
        )
        return "\n".join(json.dumps({"op": op, **spec}) for spec in specs)

    def formats(self, op: str, among: list[str]) -> list[str]:
        """The sparse ones that its forward pass takes."""
        return formats_taken(self.entries[op], resolve(op), self.ops[op].function, among)

    def entry_named(self, op: str, full_name: Any) -> Any:
        for entry in self.entries[op]:
            if getattr(entry, "full_name", None) == full_name:
                return entry
        raise ValueError(f"torch's tests have no entry {full_name!r} for {op}")

    def function_for(self, op: str) -> Function:
        public = resolve(op)
        if isinstance(public, type):
            return lambda **given: call_layer(public, given)
        if inspect.isdatadescriptor(public):
            public = operator.attrgetter(op.rpartition(".")[2])
        tested: dict[str, Function] = {}

        def call(**given: Any) -> Any:
            if "as_tested" not in given:
                return call_function(public, given)
            full_name, results = given.pop("as_tested"), given.pop("results", None)
            key = f"{full_name} {results}"
            if key not in tested:
                entry = self.entry_named(op, full_name)
                tested[key] = functools.partial(call_as_tested, entry, results_of(entry, results))
            return tested[key](given)

        return call

    def definition(self, step: Step) -> str:
        """Statements for a script, which add the op to its `ops`."""
        op, public = step.op, resolve(step.op)
        helpers: list[Any] = [passes.nested, torch_calls.native_value, arranged]
        if isinstance(public, type):
            lines = ["LAYERS = {}", *map(source_of, [*helpers, call_layer])]
            call = f"call_layer({op}, given)"
        elif "as_tested" in step.attributes:
            name = self.entry_named(op, step.attributes["as_tested"]).full_name
            lines = [
                *map(source_of, [*helpers, read_tables, results_of, call_as_tested]),
                f"entry = next(entry for entry in read_tables()[0] if entry.full_name == {name!a})",
                f"picker = results_of(entry, {step.attributes.get('results')!a})",
            ]
            return "\n\n".join(
                [*lines, f"ops[{op!a}] = lambda as_tested, results=None, **given: call_as_tested(entry, picker, given)"]
            )
        else:
            lines = []
            given = {**step.attributes, **{name: Code(f"given[{name!a}]") for name in step.sources}}
            positional, keywords = arranged(given)
            words = [*map(ascii, positional)]
            words += [f"{k}={v!a}" if is_plain_keyword(k) else f"**{{{k!a}: {v!a}}}" for k, v in keywords.items()]
            call = f"{op}{'.__get__' if inspect.isdatadescriptor(public) else ''}({', '.join(words)})"
        return "\n\n".join([*lines, f"ops[{op!a}] = lambda **given: {call}"])
