"""A backward pass of PyTorch's own, with a hook on each node that notes what goes in and what comes out."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from gradcheck_adapter.framework import Native
from gradcheck_adapter.places.flows import Flows, Span, Suspect, is_finite
from gradcheck_adapter.places.stops import Cut, Forward, Tensors
from gradcheck_adapter.places.trial import Passes
from gradcheck_adapter.wire.tensors import Array

from ..target import to_numpy
from ..wide import WIDER
from . import hooks
from .calls import Call, Calls, Rule, copy_of, floats_in, is_float, leaves_of, quietly
from .cuts import EXPLICIT, TorchCuts
from .saved import SavedTensors


def to_array(value: Any) -> Array:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    copy = copy_of(value)  # NumPy's view of the tensor itself would fix the size of its storage.
    if any(getattr(mode, "has_shadows", False) for mode in _get_current_dispatch_mode_stack()):
        copy = copy.to(WIDER.get(copy.dtype, copy.dtype))
    return np.asarray(to_numpy(copy))


def edge_of(tensor: Native) -> Any:
    return (tensor.grad_fn, tensor.output_nr) if tensor.grad_fn else id(tensor)


def edge_to(node: Any, number: int) -> Any:
    return id(node.variable) if hasattr(node, "variable") else (node, number)


@dataclass(eq=False)
class Stretch:
    """The nodes that one call has added to the graph."""

    key: Any
    span: Span
    inputs: dict[Any, int]  # Positions, by edge.
    outputs: dict[Any, int]
    nodes: list[Any] = field(default_factory=list)
    # By node and edge, so that a second backward pass replaces the first: (is it got, position, gradient).
    gradients: dict[Any, tuple[bool, int, Array]] = field(default_factory=dict)
    leaves: list[Native] = field(default_factory=list)  # Their ids are edges.

    def close(self) -> None:
        span = self.span
        for is_got, k, gradient in self.gradients.values():
            side = span.got if is_got else span.given
            side[k] = gradient if side[k] is None else side[k] + gradient
        if span.suspect.kind == "op":  # A leaf that the call does not differentiate gets nothing either.
            span.excused = [k for k, gradient in enumerate(span.given) if gradient is None]


class TorchTrial(Calls):
    def __init__(self, cuts: TorchCuts, flows: Flows, by_module: bool) -> None:
        super().__init__()
        self.cuts, self.flows, self.by_module = cuts, flows, by_module
        self.is_recording = False
        self.saved = SavedTensors(flows)
        self.cleanup = contextlib.ExitStack()
        self.paths: dict[int, str] = {}
        self.reset()

    def reset(self) -> None:
        self.stretches: list[Stretch] = []
        self.attached = 0
        self.owners: dict[Any, Stretch] = {}
        self.nan_sources: dict[Any, Span] = {}
        self.hooked: set[int] = set()
        self.running: Span | None = None
        self.rules_met = self.inner_passes = 0
        self.inside: list[Call] = []

    def differentiate(self, passes: Passes, held: Collection[Cut]) -> list[Array | None]:
        def run() -> list[Native]:
            try:
                with self.cleanup:
                    return passes.both(lambda f, inputs: self.forward(f, inputs, held))
            except Exception as error:
                is_own = self.running and (self.running.suspect.kind == "rule" or type(error) is NotImplementedError)
                self.flows.thrower = self.flows.as_kind("throws", self.running) if self.running and is_own else None
                raise
            finally:
                for stretch in self.stretches:
                    stretch.close()

        self.is_recording = True
        gradients = run()
        if self.saved.changed and self.flows.faulty is None:
            with self.saved.finding_writes():
                gradients = run()
        return [None if gradient is None else to_array(gradient) for gradient in gradients]

    def forward(self, f: Forward, inputs: Tensors, held: Collection[Cut]) -> list[Native]:
        self.reset()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.cuts.holding(held))
            stack.enter_context(self.watching())
            if self.by_module:
                stack.enter_context(self.meeting_modules())
            if self.is_recording:
                self.flows.spans = {}
                self.cleanup.close()
                stack.enter_context(self.saved.keeping(self.stack))
            outputs = f(inputs)
        self.attach()
        return outputs

    @contextlib.contextmanager
    def meeting_modules(self) -> Iterator[None]:
        plain = torch.nn.Module._call_impl

        def call(module: Any, *args: Any, **kwargs: Any) -> Any:
            if id(module) not in self.paths:
                self.paths.update({id(part): path for path, part in module.named_modules()})
            name = (
                f"{self.paths[id(module)]} ({type(module).__name__})"
                if self.paths[id(module)]
                else type(module).__name__
            )
            given = (args, kwargs, list(module.parameters()))
            whole = Call(name, lambda *_: plain(module, *args, **kwargs), given, {})
            return whole.run() if self.depth else self.follow(whole, "module")

        with mock.patch.object(torch.nn.Module, "_call_impl", call):
            yield

    def meet(self, call: Call) -> Any:
        if call.name == "backward":
            self.attach()
        if call.name == "grad":
            self.inner_passes += 1
            try:
                return self.follow(call, "op")
            finally:
                self.inner_passes -= 1
        if self.by_module or call.name == "backward" or torch._C._are_functorch_transforms_active():
            return call.run()
        if call.name == "register_hook":
            tensor, hook = [*call.args, *call.kwargs.values()]
            with quietly():
                noted = self.noting(tensor, hook, None)
            return call.op(tensor, noted)
        return self.follow(call, "rule" if call.custom else "op")

    def meet_inside(self, call: Call) -> None:
        if self.is_recording and self.depth == 1:
            self.inside.append(call)

    def follow(self, call: Call, kind: str) -> Any:
        with quietly():
            tensors = call.floats()
            if not torch.is_grad_enabled() or not any(x.requires_grad for x in tensors):
                tensors = []
            else:
                # Autograd takes a write to a view as one to its base.
                written = {id(x): x if x._base is None else x._base for x in call.written()}
                tensors = floats_in([written.get(id(x), x) for x in tensors])
                numbers = [x for x in leaves_of([call.args, call.kwargs]) if isinstance(x, (float, np.ndarray))]
                self.note_leaf_hooks(tensors)
                key = self.stack.key(call.name)
                end = None if self.is_recording else self.flows.begin_reading(key, [*tensors, *numbers], to_array)
                edges = {edge_of(x): k for k, x in enumerate(tensors) if x.requires_grad}
        if not tensors:
            return call.run()
        first, self.saved.op = torch.autograd._get_sequence_nr(), call.name.strip("_")
        rules_met = self.rules_met = self.rules_met + (kind == "rule")
        self.inside = []
        result = call.run()
        with quietly():
            outputs = list(written.values()) or floats_in(result)
            if end:
                end(outputs)
            # An op of torch.library is the Function inside it.
            if self.is_recording and outputs and (kind != "op" or rules_met == self.rules_met):
                span = Span(self.suspect_of(call, kind), [None] * (len(tensors) + len(numbers)), [None] * len(outputs))
                span.constants = [k for k in range(len(span.given)) if k not in edges.values()]
                span.is_judged = not (kind == "rule" and self.runs_other_code(call))
                self.add(Stretch(key, span, edges, {}, leaves=[x for x in tensors if x.is_leaf]), outputs, first)
        return result

    def suspect_of(self, call: Call, kind: str) -> Suspect:
        if kind == "rule" and not (rule := Rule.of(call.custom)).is_torchs():
            return self.flows.suspect(kind, self.stack.site(rule.definition), rule.name)
        return self.flows.suspect("op" if kind == "rule" else kind, self.stack.site(), call.name.strip("_"))

    def runs_other_code(self, call: Call) -> bool:
        """Whether it is handed a function that may hold the fault, as a checkpoint of the user's own is."""
        given = {id(x) for x in call.floats()}
        return any(callable(x) and not inspect.isclass(x) for x in leaves_of(call.args)) and any(
            inner.custom
            or inner.name in EXPLICIT
            or any(isinstance(x, torch.nn.Parameter) and x.requires_grad and id(x) not in given for x in inner.floats())
            for inner in self.inside
        )

    def add(self, stretch: Stretch, outputs: list[Native], first: int) -> None:
        def is_new(node: Any) -> bool:
            return node is not None and not hasattr(node, "variable") and node._sequence_nr() >= first

        span = stretch.span
        stretch.outputs = {edge_of(y): k for k, y in enumerate(outputs) if is_new(y.grad_fn)}
        nodes = dict.fromkeys(node for node, _ in stretch.outputs)
        queue = list(nodes)
        for node in queue:
            for parent, number in node.next_functions:
                if is_new(parent):
                    if parent not in nodes:
                        nodes[parent] = None
                        queue.append(parent)
                elif parent is not None and edge_to(parent, number) not in stretch.inputs:
                    span.is_judged = False  # It reads what it was not given, as `autograd.grad` does.
                    if (other := self.owners.get(parent)) and (parent, number) not in other.outputs:
                        other.span.is_judged = False
        if not queue:
            return
        stretch.nodes, span.extent = queue, len(queue)
        self.owners.update(dict.fromkeys(queue, stretch))
        self.stretches.append(stretch)
        self.flows.spans[stretch.key] = span
        span.nan_source = next((self.nan_sources[edge] for edge in stretch.inputs if edge in self.nan_sources), None)
        for edge, k in stretch.outputs.items():
            if not is_finite(to_array(outputs[k])):
                self.nan_sources[edge] = span.nan_source or span

    def attach(self) -> None:
        """As late as can be, so that these hooks run after the user's."""
        for stretch in self.stretches[self.attached :]:
            for node in stretch.nodes:
                state: dict[str, Any] = {}
                self.cleanup.callback(node.register_prehook(functools.partial(self.enter, stretch, node, state)).remove)
                handle = node.register_hook(functools.partial(self.leave, stretch, node, state))
                self.cleanup.callback(handle.remove)
                registered = handle.hooks_dict_ref()
                for number, hook in registered.items() if not self.by_module else ():
                    if number != handle.id:
                        registered[number] = functools.partial(self.run_node_hook, stretch.span, hook)
        self.attached = len(self.stretches)

    def enter(self, stretch: Stretch, node: Any, state: dict[str, Any], dys: Any) -> Any:
        with quietly():
            self.running = stretch.span
            state["dys"] = arrays = [None if dy is None else to_array(dy) for dy in dys]
            for number, array in enumerate(arrays):
                if array is not None and (node, number) in stretch.outputs:
                    stretch.gradients[node, number, "got"] = True, stretch.outputs[node, number], array
            if stretch.span.suspect.kind == "rule" and self.flows.mends(("dy", stretch.key)):
                return tuple(None if dy is None else copy_of(dy) for dy in dys)
        return None

    def leave(self, stretch: Stretch, node: Any, state: dict[str, Any], gradients: Any, dys: Any) -> Any:
        span, flows, self.running = stretch.span, self.flows, None
        with quietly():
            arrays = [None if gradient is None else to_array(gradient) for gradient in gradients]
            if span.suspect.kind == "rule" and flows.faulty is None:
                pairs = [(to_array(dy), old) for dy, old in zip(dys, state["dys"]) if dy is not None]
                if not all(np.array_equal(new, old, equal_nan=True) for new, old in pairs):
                    flows.mended["dy", stretch.key] = flows.as_kind("dy", span)
            used = [array for array, (parent, _) in zip(arrays, node.next_functions) if parent is not None]
            if not all(map(is_finite, used)) and all(map(is_finite, state["dys"])):
                span.makes_nan = True
                if flows.mends(stretch.key):
                    return tuple(g.to_dense().nan_to_num(0, 0, 0) if is_float(g) else g for g in gradients)
            for k, ((parent, number), array) in enumerate(zip(node.next_functions, arrays)):
                edge = edge_to(parent, number)
                if array is not None and edge in stretch.inputs:
                    stretch.gradients[node, k] = False, stretch.inputs[edge], array
                elif array is not None and edge in stretch.outputs:  # An output that the op itself uses further.
                    stretch.gradients[node, k] = True, stretch.outputs[edge], -array
        return None

    def run_node_hook(self, span: Span, hook: Callable[..., Any], gradients: Any, dys: Any) -> Any:
        before = [None if gradient is None else copy_of(gradient) for gradient in gradients]
        result = hook(gradients, dys)
        if hooks.differ(before, gradients if result is None else result):
            definition = hooks.definition_of(hook)
            span.is_judged = span.is_judged and definition is not None
            if definition:
                span.suspect = self.flows.suspect("hook", span.suspect.site.below(definition), "a hook")
        return result

    def note_leaf_hooks(self, tensors: list[Native]) -> None:
        """These were registered before the call, so their definition is all that is known of them."""
        for x in tensors:
            if x.is_leaf and x._backward_hooks and id(x) not in self.hooked and not self.by_module:
                self.hooked.add(id(x))
                registered = x._backward_hooks
                for number, hook in list(registered.items()):
                    if getattr(hook, "func", None) != self.run_tensor_hook and (known := hooks.definition_of(hook)):
                        registered[number] = self.noting(x, hook, known)
                        self.cleanup.callback(registered.__setitem__, number, hook)

    def noting(self, tensor: Native, hook: Callable[..., Any], definition: Any) -> Callable[..., Any]:
        """A hook stands between a tensor and itself."""
        key = self.stack.key("hook")
        if not self.is_recording:
            if end := self.flows.begin_reading(key, [tensor], to_array):
                end([tensor])
            return hook
        span = self.flows.spans[key] = Span(
            self.flows.suspect("hook", self.stack.site(definition), "a hook"), [None], [None]
        )
        return functools.partial(self.run_tensor_hook, key, span, hook)

    def run_tensor_hook(self, key: Any, span: Span, hook: Callable[..., Any], gradient: Native) -> Any:
        if gradient is None or self.inner_passes:
            return hook(gradient)
        before = to_array(gradient)
        result = hook(gradient)
        result = gradient if result is None else result
        span.got, span.given = [before], [to_array(result)]
        span.makes_nan = is_finite(before) and not is_finite(span.given[0])
        return result.nan_to_num(0, 0, 0) if span.makes_nan and self.flows.mends(key) else result


Trial = TorchTrial
