"""A recorded step, run again from its tape. Its objective is the sum of what backward() was called on."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import torch

from gradcheck_adapter.framework import Native
from gradcheck_adapter.places.stops import Cut

from . import fused_lstm
from .collectives import Gates, work_in
from .journal import Journal
from .observer import Gatekeeper
from .operands import components_of, mapped, over_storage, role_of, tensors_in
from .parts import Part
from .program import Program, Ran, Suspects, key_of
from .tape import Entry, Operand, Ref, Slot, Tape

aten = torch.ops.aten
MOST_CUTS_NOTED = 8
Holds = Callable[[Cut], bool]


def is_weights(cut: Cut) -> bool:
    """Those that backward() was given, which are constants in any case."""
    return cut.kind == "weights"


def slots_read(entry: Entry, holds: Holds) -> list[Slot]:
    return [ref.slot for operand in entry.operands if not (operand.cut and holds(operand.cut)) for ref in operand.refs]


class Replay(Program):
    has_own_objective = True

    def __init__(
        self,
        tape: Tape,
        first_pass: int,
        parts: list[Part],
        journal: Journal,
        gates: Gates,
        gradients: list[list[Operand]],
    ) -> None:
        super().__init__(parts, journal)
        self.gradients, self.plain = gradients, Gatekeeper(gates)
        storages = {id(part.values.untyped_storage()) for part in parts}
        self.own_slots = {slot for slot in tape.slots.values() if id(slot.storage) in storages}
        # What the step writes to its parameters, as a constraint does, is in them already.
        self.entries = [
            entry
            for entry in tape.entries
            if self.own_slots.isdisjoint(entry.written) and (entry.op is not None or entry.args[1] >= first_pass)
        ]
        self.divisors = [1.0] * len(parts)
        self.live_clips: set[int] | None = None  # None for all.
        self.named: Holds = is_weights
        self.on_trial: set[str] = set()
        self.constants: dict[Operand, Native] = {}  # What is read through a cut, at the checked point.

    def plan(self, wanted: list[Slot] | None, holds: Holds) -> list[Entry]:
        """The entries that lead to the roots and to `wanted`. Collectives stay, as other ranks may need them."""
        needed, kept, is_before_a_root = set(wanted or ()), [], False
        for entry in reversed(self.entries):
            is_dropped = self.live_clips is not None and entry.clip is not None and entry.clip not in self.live_clips
            if is_dropped and entry.written:
                continue
            is_before_a_root = is_before_a_root or entry.op is None
            is_shared = entry.op is not None and role_of(entry.op).is_collective
            is_shared = is_shared and (wanted is not None or (is_before_a_root and not entry.is_backward))
            made = (ref.slot for ref in entry.made.values())
            if entry.op is None or is_shared or not needed.isdisjoint([*entry.written, *made]):
                kept.append(entry)
                needed.update(slots_read(entry, holds))
        return kept[::-1]

    def cuts_in(self, plan: list[Entry]) -> list[Cut]:
        cuts = (operand.cut for entry in plan for operand in entry.operands)
        return list({cut: None for cut in cuts if cut and not is_weights(cut)})

    def gradient(self, mode: Any) -> Ran:
        wanted = [ref.slot for terms in self.gradients for operand in terms for ref in operand.refs]
        playback = Playback(self, mode, lambda _: False, keeps=False)
        roots = playback.play(self.plan(wanted, lambda _: False), set(wanted))
        gradients = [[playback.tensor_of(operand) for operand in terms] for terms in self.gradients]
        return Ran(None, roots, gradients, self.divisors)

    def objective(self, mode: Any, is_moved: bool, has_no_gradient: bool = False) -> float:
        return sum(self.roots(mode, is_moved, has_no_gradient))

    def roots(self, mode: Any, is_moved: bool = True, has_no_gradient: bool = False) -> list[float]:
        """A parameter with no gradient at all must not move the objective, even through a cut."""

        def holds(cut: Cut) -> bool:
            return is_moved and (not has_no_gradient or self.named(cut) or key_of(cut.site) in self.on_trial)

        playback = Playback(self, mode, holds, keeps=not is_moved, follows_numbers=is_moved and has_no_gradient)
        return playback.play(self.plan(None, holds), set())

    def suspected_cuts(self) -> Suspects:
        return {
            key_of(cut.site): cut.places() for cut in self.cuts_in(self.plan(None, self.named)) if not self.named(cut)
        }

    def put_on_trial(self, lines: set[str]) -> None:
        self.on_trial = lines

    def last_notes(self) -> list[str]:
        lines = list({str(cut.site): None for cut in self.cuts_in(self.plan(None, lambda _: True))})
        more = [f"and {len(lines) - MOST_CUTS_NOTED} more cuts"] * (len(lines) > MOST_CUTS_NOTED)
        return [*self.notes, *(f"a cut is held constant at {line}" for line in lines[:MOST_CUTS_NOTED]), *more]


class Playback:
    """One run of a plan, on storages of its own."""

    def __init__(self, replay: Replay, mode: Any, holds: Holds, keeps: bool, follows_numbers: bool = False) -> None:
        self.follows_numbers = follows_numbers
        self.replay, self.mode, self.holds, self.keeps = replay, mode or replay.plain, holds, keeps
        self.storages: dict[Slot, Any] = {}
        self.works: dict[Slot, Any] = {}  # Collectives that are under way.

    def call(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        return self.mode.call(op, args, kwargs)

    def storage_of(self, slot: Slot) -> Any:
        if work := self.works.pop(slot, None):
            work.wait()
            self.works = {other: pending for other, pending in self.works.items() if pending is not work}
        if slot not in self.storages:
            if slot in self.replay.own_slots or (slot.storage is not None and slot.before is None):
                return slot.storage
            fresh = (
                torch.zeros(slot.nbytes, dtype=torch.uint8, device=slot.device)
                if slot.before is None
                else slot.before.clone()
            )
            self.storages[slot] = fresh.untyped_storage()
            self.replay.journal.fresh.add(self.storages[slot])
        return self.storages[slot]

    def dense_of(self, ref: Ref) -> Native:
        tensor = over_storage(self.storage_of(ref.slot), ref.dtype, *ref.geometry)
        tensor = tensor.conj() if ref.is_conj else tensor
        return tensor._neg_view() if ref.is_neg else tensor

    def tensor_of(self, operand: Operand) -> Any:
        if operand.cut and self.holds(operand.cut):
            return self.replay.constants[operand] if operand.number is None else operand.number
        parts = [self.dense_of(ref) for ref in operand.refs]
        value = operand.assemble(parts) if operand.assemble else parts[0]
        if operand.number is not None:
            return self.number_of(operand, self.call(aten._local_scalar_dense.default, value))
        if operand.cut and self.keeps:
            self.replay.constants[operand] = self.call(aten.clone.default, value)
        return value

    def number_of(self, operand: Operand, value: float) -> Any:
        """The backward pass has a number from `.item()` as it was recorded, so the forward pass starts from that too."""
        if self.keeps:
            self.replay.constants[operand] = value
        return operand.number + (value - self.replay.constants[operand]) if self.follows_numbers else operand.number

    def play(self, plan: list[Entry], kept: set[Slot]) -> list[float]:
        last_use = {ref.slot: entry for entry in plan for operand in entry.operands for ref in operand.refs}
        roots: dict[int, float] = collections.defaultdict(float)
        with torch.no_grad(), torch._C._DisableAutocast():
            for entry in plan:
                values = {operand: self.tensor_of(operand) for operand in entry.operands}
                if entry.op is None:
                    factor, number = entry.args
                    roots[number] += factor * self.total_of(*values.values())
                else:
                    self.run(entry, values)
                for ref in (*entry.made.values(), *(ref for operand in entry.operands for ref in operand.refs)):
                    if last_use.get(ref.slot, entry) is entry and ref.slot not in kept and ref.slot not in self.works:
                        self.storages.pop(ref.slot, None)
            for slot in list(self.works):
                self.storage_of(slot)
        return list(roots.values())

    def total_of(self, root: Native, weights: Native | None = None) -> float:
        terms = root if weights is None else self.call(aten.mul.Tensor, root, weights)
        return float(self.call(aten.sum.default, terms, dtype=torch.float64))

    def run(self, entry: Entry, values: dict[Operand, Any]) -> None:
        def given(value: Any) -> Any:
            return values[value] if isinstance(value, Operand) else value

        args, kwargs = mapped(entry.args, given), {name: mapped(value, given) for name, value in entry.kwargs.items()}
        if entry.draws_from:
            for source in (*args, *kwargs.values()):
                self.replay.journal.keep_source_of_draws(source)
            entry.draws_from()
        with torch.set_grad_enabled(entry.op is fused_lstm.FORWARD):  # Only so does it save for its backward pass.
            result = self.call(entry.op, *args, **kwargs)
        results = tensors_in(result)
        if role_of(entry.op).is_collective and entry.op.namespace != "c10d":
            mapped(results, torch.ops._c10d_functional.wait_tensor)
        elif role_of(entry.op).is_collective and (work := work_in(result)) is not None:
            self.works.update({ref.slot: work for operand in entry.operands for ref in operand.refs})
        for (number, place), ref in entry.made.items():
            self.adopt(ref, components_of(results[number])[place], entry.op)

    def adopt(self, ref: Ref, made: Native, op: Any) -> None:
        """In another dtype a kernel may lay its result out otherwise, and later entries go by the recorded layout."""
        if made.shape != ref.geometry[1]:
            raise RuntimeError(f"{op} gives another shape than it did in the program, as values decide it")
        if (made.dtype, made.storage_offset(), made.stride()) == (ref.dtype, *ref.geometry[::2]):
            self.storages[ref.slot] = made.untyped_storage()
        else:
            self.call(aten.copy_.default, self.dense_of(ref), made)
