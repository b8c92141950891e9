"""Whatever takes a value out of PyTorch's graph. It is known by its effect: an op gets a tensor that takes a gradient,
and gives floats that take none, or writes where autograd does not follow."""

from __future__ import annotations

import contextlib
import copy
import inspect
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

from gradcheck_adapter.framework import Native
from gradcheck_adapter.places.sites import Frame, Site, folder_of, frames_from
from gradcheck_adapter.places.stops import Cut, Forward, Tensors

from .calls import PASSING_ON, TORCH, Call, Calls, Rule, copy_of, floats_in, is_float, opened, quietly, storage_of
from .linear import LinearMap

# These cut whatever they are given, so a name in `stops` is no mistake even where that takes no gradient.
EXPLICIT = {"detach", "detach_", "data", "item", "numpy", "tolist", "__float__", "__array__", "tensor", "Parameter"}
DISTRIBUTED = folder_of(torch, "distributed")


class Results(NamedTuple):
    values: dict[int, Any]  # By position in the op's result.


class Writes(NamedTuple):
    # For each target: whether it takes a gradient; and then what was added to it, or else what it came to hold.
    values: list[tuple[bool, Native]]


def is_value(part: Any) -> bool:
    if isinstance(part, list):
        return bool(part) and not isinstance(part[0], torch.Tensor) and is_value(part[0])
    return (
        is_float(part) or isinstance(part, (float, complex)) or (type(part) is np.ndarray and part.dtype.kind in "fc")
    )


def is_sequence(result: Any) -> bool:
    return isinstance(result, (list, tuple)) and any(isinstance(part, torch.Tensor) for part in result)


def parts_of(result: Any) -> list[Any]:
    return list(result) if is_sequence(result) else [result]


def sources_of(call: Call) -> list[Native]:
    """The tensors whose values it reads. The rest give only a shape, a dtype or a device."""
    if call.name == "new_tensor":
        return floats_in([call.args[1:], call.kwargs])
    if call.name.endswith("_like") or call.name.startswith("new"):
        return []
    return floats_in(call.args[:1]) if call.name == "to" or call.name.endswith("_as") else call.floats()


def are_equal(a: Native, b: Native) -> bool:
    return storage_of(a) is not None and a.dtype == b.dtype and torch.equal(a, b)


class TorchCuts(Calls):
    def __init__(self, on_cut: Callable[[Cut, Any], None] | None = None) -> None:
        super().__init__()
        self.on_cut = on_cut
        self.found: list[Cut] = []
        self.idle_names: set[str] = set()
        self.by_key: dict[Any, Cut] = {}
        self.held: dict[Any, Cut] | None = None  # None while it records.
        self.held_names: set[str] = set()
        self.keeps_values = True
        self.opener: Site | None = None  # Of the latest `no_grad`.
        self.aliases: dict[int | None, list[tuple[Native, Cut]]] = {}  # By storage: cuts that share a tensor's memory.
        self.written_through: set[Cut] = set()
        self.links: list[list[Any]] = []
        self.point: Tensors = {}

    def record(self, f: Forward, inputs: Tensors, wrt: list[str]) -> list[Native]:
        self.point = {name: copy_of(inputs[name]) for name in wrt}
        with torch.enable_grad(), self.recording():
            return f(inputs)

    def hold(self, f: Forward, inputs: Tensors, held: Collection[Cut]) -> list[Native]:
        # At the point itself, to hold a cut changes nothing, so the user's own call is the one that is checked.
        is_at_point = all(are_equal(inputs[name], values) for name, values in self.point.items())
        if not held or (self.point and is_at_point and all(cut.kind == "cut" for cut in held)):
            return f(inputs)
        with self.holding(held):
            return f(inputs)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        self.found, self.by_key, self.held = [], {}, None
        try:
            with self.noting_openers(), self.watching(self.keeps_values):
                yield
        finally:
            self.aliases = {}

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        """Changes nothing, and keeps no values."""
        self.keeps_values = False
        with self.recording():
            yield

    @contextlib.contextmanager
    def holding(self, held: Collection[Cut]) -> Iterator[None]:
        self.held = {key: cut for key, cut in self.by_key.items() if cut in held}
        self.held_names = {key[0].removeprefix("rule ") for key in self.held}
        try:
            with self.watching():
                yield
        finally:
            self.links = []

    @contextlib.contextmanager
    def noting_openers(self) -> Iterator[None]:
        thread = threading.get_ident()

        def noting(plain: Any) -> Any:
            def enter(*args: Any, **kwargs: Any) -> Any:
                was_enabled = torch.is_grad_enabled()
                result = plain(*args, **kwargs)
                if was_enabled and not torch.is_grad_enabled() and threading.get_ident() == thread:
                    self.opener = Site.of([self.decorated(), *self.stack.frames()], PASSING_ON)
                return result

            return enter

        switch, inference = torch.set_grad_enabled, torch.inference_mode
        with (
            mock.patch.object(switch, "__init__", noting(switch.__init__)),
            mock.patch.object(switch, "__enter__", noting(switch.__enter__)),
            mock.patch.object(inference, "__enter__", noting(inference.__enter__)),
        ):
            yield

    def decorated(self) -> Frame | None:
        """The function that `no_grad` is about to call as its decorator."""
        for frame in frames_from(inspect.currentframe(), self.stack.outer):
            if frame.f_code.co_filename.startswith(folder_of(torch, "utils", "_contextlib")):
                function = inspect.unwrap(frame.f_locals.get("func", frame))
                definition = Frame.defining(function)
                return definition and definition._replace(line=function.__code__.co_firstlineno)
            if not frame.f_code.co_filename.startswith(TORCH) and frame.f_globals is not globals():
                break
        return None

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.depth and self.keeps_values and inspect.isfunction(op) and (inner := opened(op)):
            with self:
                return inner(*args, **(kwargs or {}))
        return super().__torch_function__(op, types, args, kwargs)

    def meet(self, call: Call) -> Any:
        if torch._C._are_functorch_transforms_active():
            return call.run()
        if self.held is None:
            return self.note(call)
        result = self.substitute(call, self.held) if call.name in self.held_names else call.run()
        if self.links:
            self.write_through()
        return result

    def meet_checkpoint(self, call: Call) -> Any:
        """If no argument takes a gradient, a reentrant checkpoint gives its parameters none either."""
        key = self.stack.key(call.name)
        with quietly():
            is_cut = not any(x.requires_grad for x in call.floats())
        result = call.run()
        with quietly():
            if self.held is not None:
                return self.with_results(result, self.held[key], []) if key in self.held else result
            values = {k: copy_of(y) for k, y in enumerate(parts_of(result)) if is_float(y) and y.requires_grad}
            if is_cut and values and torch.is_grad_enabled():
                what = "no argument of this reentrant checkpoint takes a gradient, so the gradient is cut here"
                self.add(key, Results(values), result, what)
        return result

    def add(self, key: Any, value: Any, result: Any, what: str = Cut.what) -> Cut | None:
        frames = self.stack.frames()
        if frames and frames[0].file.startswith(DISTRIBUTED):
            return None
        own = Site.of(frames, PASSING_ON)
        site = self.opener if self.opener and not torch.is_grad_enabled() else own
        cut = self.by_key[key] = Cut("cut", site, own.names() | site.names(), what, value)
        self.found.append(cut)
        if self.on_cut:
            self.on_cut(cut, result)
        return cut

    def note(self, call: Call) -> Any:
        with quietly():
            given, targets = call.floats(), call.written()
            tracked = [x for x in given if x.requires_grad]
            is_followed = torch.is_grad_enabled() and call.name != "data="
            before = [copy_of(x) if x.requires_grad and self.keeps_values else None for x in targets if not is_followed]
            rule = self.note_rule(call, bool(tracked)) if call.custom else None
        result = call.run()
        with quietly():
            if rule and rule.value:
                rule.value.note_result(result)
            if targets:
                key = self.stack.key(call.name)
                self.note_writes_through(targets)
                if tracked and not is_followed:
                    self.add(key, self.writes(targets, before), targets)
            elif any(map(is_value, parts_of(result))):
                key = self.stack.key(call.name)
                if any(x is source for source in sources_of(call) for x in tracked):
                    self.note_results(key, result, given, tracked)
            if given and not tracked and (call.name in EXPLICIT or not is_followed):
                self.idle_names |= self.stack.site().names()
        return result

    def writes(self, targets: list[Native], before: list[Native]) -> Writes | None:
        if not self.keeps_values:
            return None
        is_added = [old is not None and old.shape == x.shape for x, old in zip(targets, before)]
        changes = [x.detach() - old if adds else copy_of(x) for x, old, adds in zip(targets, before, is_added)]
        return Writes(list(zip(is_added, changes)))

    def note_results(self, key: Any, result: Any, given: list[Native], tracked: list[Native]) -> None:
        def has_left(part: Any) -> bool:
            if not isinstance(part, torch.Tensor):
                return is_value(part)
            if any(part is x for x in given):
                return not part.requires_grad and any(part is x for x in tracked)
            return is_float(part) and part.grad_fn is None and storage_of(part) not in constants

        # A view of a constant, as `broadcast_tensors` gives beside the others, was never in the graph.
        constants = set(map(storage_of, given)) - {None, *map(storage_of, tracked)}
        parts = {k: part for k, part in enumerate(parts_of(result)) if has_left(part)}
        if not parts:
            return
        values = {
            k: copy_of(part) if isinstance(part, torch.Tensor) else copy.deepcopy(part)
            for k, part in parts.items()
            if self.keeps_values
        }
        cut = self.add(key, Results(values), result)
        shared = {storage_of(x) for x in tracked} - {None} if cut and self.keeps_values else ()
        for part in parts.values():
            if cut and isinstance(part, torch.Tensor) and storage_of(part) in shared:
                self.aliases.setdefault(storage_of(part), []).append((part, cut))

    def note_writes_through(self, targets: list[Native]) -> None:
        """A write to `x.data` changes `x`. The write is then the line to name."""
        for target in targets:
            for _, cut in () if target.requires_grad else self.aliases.get(storage_of(target), ())[-1:]:
                if cut not in self.written_through:
                    self.written_through.add(cut)
                    cut.site = Site.of(self.stack.frames(), PASSING_ON)
                    cut.what = "autograd does not see this write"
                    cut.names |= cut.site.names()

    def note_rule(self, call: Call, is_tracked: bool) -> Cut | None:
        rule, key = Rule.of(call.custom), self.stack.key(f"rule {call.name}")
        names = {rule.name, *(f"{rule.name}.{method}" for method in ("apply", "forward", "backward"))}
        if rule.is_torchs() or not is_tracked or not torch.is_grad_enabled():
            self.idle_names |= names
            return None
        linear = LinearMap(rule.name, call) if self.keeps_values else None
        cut = self.by_key[key] = Cut("rule", self.stack.site(rule.definition), names, "a custom gradient", linear)
        self.found.append(cut)
        return cut

    def substitute(self, call: Call, held: dict[Any, Cut]) -> Any:
        if call.custom and (rule := held.get(self.stack.key(f"rule {call.name}"))):
            return self.opaque(rule.value.apply)(call)
        with quietly():
            targets = call.written()
            cut = held.get(self.stack.key(call.name)) if targets else None
            before = [copy_of(x) for x in targets] if cut else []
        result = call.run()
        with quietly():
            if cut and isinstance(cut.value, Writes):
                for x, old, (is_added, value) in zip(targets, before, cut.value.values):
                    if value.shape == x.shape:
                        new = (old + value if is_added else value).to(x.dtype)
                        if call.name == "data=":
                            x.data = new.clone()
                        else:
                            x.data.copy_(new)
            elif not targets and any(map(is_value, parts_of(result))):
                if cut := held.get(self.stack.key(call.name)):
                    return self.with_results(result, cut, call.floats())
        return result

    def with_results(self, result: Any, cut: Cut, given: list[Native]) -> Any:
        parts = parts_of(result)
        for k, value in cut.value.values.items():
            live = parts[k]
            if not isinstance(live, torch.Tensor):
                parts[k] = value.astype(live.dtype) if isinstance(value, np.ndarray) else copy.deepcopy(value)
            elif live.shape == value.shape and (live.grad_fn or not are_equal(live, value)):
                fresh = value.to(live.dtype, copy=True)
                if isinstance(live, torch.nn.Parameter) or any(live is x for x in given):
                    live.data = fresh
                    continue
                parts[k] = fresh.requires_grad_(live.requires_grad and live.is_leaf and torch.is_grad_enabled())
                if cut in self.written_through:
                    self.links.append([live, fresh, fresh.clone(), fresh._version])
        return getattr(result, "_make", type(result))(parts) if is_sequence(result) else parts[0]

    def write_through(self) -> None:
        """What is written to the stand-in of `x.data` is added to `x`."""
        with quietly():
            for link in self.links:
                live, stand_in, before, version = link
                if stand_in._version != version:
                    live.data.add_(stand_in - before)
                    link[2:] = stand_in.clone(), stand_in._version


Cuts = TorchCuts
