"""Records the ops of a step as it runs, below autograd, so that it can be replayed without the program."""

from __future__ import annotations

import dataclasses
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.utils.checkpoint
from torch.utils.weak import WeakIdKeyDictionary

from gradcheck_adapter.framework import Native
from gradcheck_adapter.places.stops import Cut

from ..applying import is_in_custom_forward
from ..places.calls import site_here
from .journal import random_state_of, restorer_of
from .observer import LocalMode
from .operands import (
    assembler_of,
    components_of,
    is_in_backward,
    mapped,
    over_storage,
    role_of,
    tensors_in,
    written_by,
)
from .parts import local

MOST_OPS = 1_000_000
ROUND_DENOMINATOR = 1 << 12  # A number with no more binary places may be anywhere by chance.


@dataclasses.dataclass(eq=False)
class Slot:
    """One storage, for as long as it is the same. No values are kept of those that the step has made."""

    nbytes: int
    device: Any
    storage: Any = None  # If it was there before,
    before: Native | None = None  # with its bytes, if it was written to later.
    has_history: bool = False  # It was there, and autograd knows how it was made.


class Ref(NamedTuple):
    slot: Slot
    dtype: Any
    geometry: tuple[Any, ...]
    is_conj: bool
    is_neg: bool
    cut: Cut | None  # It is read through this.


@dataclasses.dataclass(eq=False)
class Operand:
    """A tensor, or a number that came from one."""

    refs: list[Ref]
    assemble: Callable[[list[Native]], Native] | None = None  # If it is sparse.
    number: float | None = None

    @property
    def cut(self) -> Cut | None:
        return self.refs[-1].cut


@dataclasses.dataclass(eq=False)
class Entry:
    op: Any  # None for what backward() is called on.
    args: Any
    kwargs: dict[str, Any]
    operands: list[Operand]
    written: list[Slot]
    made: dict[tuple[int, int], Ref] = dataclasses.field(default_factory=dict)  # By result and component.
    draws_from: Callable[[], Any] | None = None
    is_backward: bool = False
    clip: int | None = None


class Tape(LocalMode):
    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Entry] = []
        self.slots: weakref.WeakKeyDictionary[Any, Slot] = weakref.WeakKeyDictionary()
        self.blank: weakref.WeakSet[Any] = weakref.WeakSet()  # Storages whose values mean nothing yet.
        self.cut_tensors = WeakIdKeyDictionary()
        self.numbers: dict[float, Operand] = {}  # Those that .item() has given, until an op takes them.
        self.exits: list[tuple[int, Slot, str]] = []  # Where values left torch: the next entry, and the line.
        self.has_opaque_op = ""  # The line of a custom forward pass that took values out of torch.
        self.is_paused = False
        self.clip: int | None = None
        self.trouble = ""  # Why the record is of no use.

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def forget(self, storage: Any) -> None:
        self.keep_contents(storage)
        self.slots.pop(storage, None)
        self.blank.add(storage)

    def keep_contents(self, storage: Any) -> None:
        slot = self.slots.get(storage)
        if slot and slot.storage is not None and slot.before is None:
            with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
                slot.before = over_storage(storage, torch.uint8).clone()

    def ref(self, tensor: Native, cut: Cut | None = None, is_made: bool = False) -> Ref:
        storage = tensor.untyped_storage()
        if (slot := self.slots.get(storage)) is None:
            slot = self.slots[storage] = Slot(storage.nbytes(), storage.device)
            if not is_made and storage not in self.blank:
                whole = tensor if tensor._base is None else tensor._base  # A view may be of this step.
                slot.storage, slot.has_history = storage, whole.grad_fn is not None
        geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
        return Ref(slot, tensor.dtype, geometry, tensor.is_conj(), tensor.is_neg(), cut)

    def operand(self, tensor: Native, cut: Cut | None = None) -> Operand:
        refs = [self.ref(part, cut) for part in components_of(tensor)]
        return Operand(refs, None if tensor.layout is torch.strided else assembler_of(tensor))

    def on_cut(self, cut: Cut, result: Any) -> None:
        last = self.entries[-1] if self.entries else None
        if self.is_paused or not last:
            return
        if isinstance(result, float) and last.op is torch.ops.aten._local_scalar_dense.default:
            self.numbers[result] = Operand([last.operands[0].refs[0]._replace(cut=cut)], number=result)
        for tensor in tensors_in(result):
            if not (tensor.requires_grad and isinstance(result, list)):  # A write leaves a tensor in the graph.
                self.cut_tensors[local(tensor)] = cut

    def note_exit(self, tensor: Native) -> None:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
        if self.is_paused or not is_plain or not tensor.is_floating_point() or is_in_backward():
            return
        if slot := self.slots.get(tensor.untyped_storage()):
            line = str(site_here())
            self.exits.append((len(self.entries), slot, line))
            if is_in_custom_forward():
                self.has_opaque_op = line

    def add_root(self, root: Native, weights: Native | None, factor: float, number: int) -> None:
        operands = [self.operand(root)]
        if weights is not None:
            operands.append(self.operand(weights, Cut("weights", site_here(), set())))
        self.entries.append(Entry(None, (factor, number), {}, operands, []))

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Whatever goes wrong in recording must not reach the program."""
        entry = None
        if not self.trouble:
            try:
                entry = self.before(op, args, kwargs)
            except Exception as error:
                self.give_up(f"{op} could not be recorded: {error}")
        result = op(*args, **kwargs)
        if not self.trouble and not self.is_paused:
            try:
                self.after(op, args, kwargs, entry, result)
            except Exception as error:
                self.give_up(f"{op} could not be recorded: {error}")
        return result

    def give_up(self, why: str) -> None:
        self.trouble, self.entries = self.trouble or why, []

    def before(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Entry | None:
        role = role_of(op)
        if not role.computes:
            return None
        written = written_by(op, args, kwargs)
        if self.is_paused:  # What another optimizer writes is there from then on, as if it always had been.
            for storage in (part.untyped_storage() for tensor in written for part in components_of(tensor)):
                self.keep_contents(storage)
                self.slots.pop(storage, None)
            return None
        if len(self.entries) > MOST_OPS:
            raise RuntimeError(f"over {MOST_OPS} ops have run since the last step")
        entry = self.entry_of(op, args, kwargs, written)
        if op is torch.ops.aten._local_scalar_dense.default:
            self.note_exit(args[0])
        if role.is_seeded:
            given = [*args, *kwargs.values()]
            generator = next((value for value in given if isinstance(value, torch.Generator)), None)
            device = kwargs.get("device") or next((tensor.device for tensor in tensors_in(given)), torch.device("cpu"))
            entry.draws_from = restorer_of(generator) if generator else random_state_of(device)
        return entry

    def entry_of(self, op: Any, args: Any, kwargs: dict[str, Any], written: list[Native]) -> Entry:
        entry = Entry(op, (), {}, [], [], is_backward=is_in_backward(), clip=self.clip)
        operands: dict[int, Operand] = {}

        def record(value: Any) -> Any:
            if isinstance(value, float) and not entry.is_backward and (told := self.number_for(value)):
                return operands.setdefault(id(value), told)
            if isinstance(value, torch.Tensor) and id(value) not in operands:
                is_read = not entry.is_backward and not any(value is tensor for tensor in written)
                operands[id(value)] = self.operand(value, self.cut_tensors.get(value) if is_read else None)
            return operands[id(value)] if isinstance(value, torch.Tensor) else value

        entry.args, entry.kwargs = mapped(args, record), {name: mapped(value, record) for name, value in kwargs.items()}
        entry.operands = list(operands.values())
        for tensor in written:
            entry.written += [ref.slot for ref in operands[id(tensor)].refs]
            for part in components_of(tensor):
                self.keep_contents(part.untyped_storage())
        return entry

    def number_for(self, value: float) -> Operand | None:
        told = self.numbers.get(value)
        if told is None or told.cut is None:
            return None
        if (value * ROUND_DENOMINATOR).is_integer() and site_here().lines() != told.cut.site.lines():
            return None
        return self.numbers.pop(value)

    def after(self, op: Any, args: Any, kwargs: dict[str, Any], entry: Entry | None, result: Any) -> None:
        results = tensors_in(result)
        if entry is None:
            source = args[0] if args and isinstance(args[0], torch.Tensor) else None
            if role_of(op).name.startswith(("empty", "new_empty")):
                self.blank.update(part.untyped_storage() for tensor in results for part in components_of(tensor))
            elif source is not None and source.layout is not torch.strided and op.is_view:
                entry = self.entry_of(op, args, kwargs, [])  # For a sparse tensor, some of these copy.
            elif source is not None:
                self.pass_on_cut(op, source, results)
        if entry is None:
            return
        for number, tensor in enumerate(results):
            for place, part in enumerate(components_of(tensor)):
                if entry.written and tensor.layout is not torch.strided:  # A write may give it other entries.
                    self.slots.pop(part.untyped_storage(), None)
                if part.untyped_storage() not in self.slots:
                    entry.made[number, place] = self.ref(part, is_made=True)
        self.entries.append(entry)

    def pass_on_cut(self, op: Any, source: Native, views: list[Native]) -> None:
        cut = self.cut_tensors.get(source)
        if cut is None and op is torch.ops.aten.detach.default and is_in_custom_forward() and not is_in_backward():
            cut = cut_in_checkpoint()
        for view in views if cut else ():
            self.cut_tensors[view] = cut


def cut_in_checkpoint() -> Cut | None:
    """A reentrant checkpoint is a custom Function, whose cuts are else its own affair."""
    frame = sys._getframe()
    while frame.f_back and not (frame.f_code.co_name == "apply" and "cls" in frame.f_locals):
        frame = frame.f_back
    if frame.f_locals.get("cls") is not torch.utils.checkpoint.CheckpointFunction:
        return None
    site = site_here()
    return Cut("cut", site, site.names())
