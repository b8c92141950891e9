"""Turns the window of a watched program into a step that can be checked, or says why it is none."""

from __future__ import annotations

import gc
import math
from typing import Any

import torch

from gradcheck_adapter.framework import Native
from gradcheck_adapter.places.stops import BadStop, Cut, meant
from gradcheck_adapter.wire.channel import Json

from .collectives import Gates
from .live import parameters_held_by
from .parts import Part, length_of, parts_of
from .ranks import Mishap, in_words
from .replay import Replay, is_weights, slots_read
from .replicas import are_alike, assign_shards
from .verdict import Engine, Trial
from .window import Window

FAITHFUL = 1e-2  # The share by which a replay's gradient may differ from the program's, as kernels add in any order.


def names_of(parameters: list[Native]) -> list[tuple[str, Native]]:
    """As the largest module that holds each has it."""
    places = {id(parameter): place for place, parameter in enumerate(parameters)}
    holders = []
    for module in gc.get_objects():
        if issubclass(type(module), torch.nn.Module) and "_modules" in vars(module):
            if held := {places[id(p)]: name for name, p in module.named_parameters() if id(p) in places}:
                holders.append((type(module).__name__, held))
    holders.sort(key=lambda holder: (-len(holder[1]), min(holder[1]), len(min(holder[1].values())), holder[0]))
    names: dict[int, str] = {}
    for kind, held in holders:
        fresh = {place: name for place, name in held.items() if place not in names}
        prefix = f"{kind}{min(fresh)}." if fresh and not set(fresh.values()).isdisjoint(names.values()) else ""
        names.update({place: prefix + name for place, name in fresh.items()})
    return [(names.get(place, f"parameter {place}"), parameter) for place, parameter in enumerate(parameters)]


def cannot_replay(why: str) -> Mishap:
    return Mishap("doubt", f"the step cannot be replayed: {why}", [])


class Recorded:
    """Made while the window is still open, since reading a partial gradient is part of the record."""

    def __init__(self, window: Window | None, optimizer: Any, first_values: dict[int, Any]) -> None:
        self.window, self.optimizer, self.first_values = window, optimizer, first_values
        self.parts: list[Part] = []
        self.gradients: list[list[Native]] = []
        self.trouble = "" if window else "its optimizer was not made by torch.optim.Optimizer's constructor"
        try:
            with torch._C.DisableTorchFunction():
                self.parts = parts_of(names_of(parameters_held_by(optimizer)), None, 0)
                self.gradients = [part.gradients() for part in self.parts]
        except Exception as error:
            self.trouble = str(error)
        finally:
            if window:
                window.close()

    def case_of(self, engine: Engine, options: Json, meant_rules: set[str]) -> Json:
        """`meant_rules` are the custom gradients that the options do not hold to their derivatives."""
        trial = Trial(engine, options)
        trial.is_replay = True
        return trial.case_of(lambda: self.replay_for(trial, meant_rules))

    def replay_for(self, trial: Trial, meant_rules: set[str]) -> Replay:
        window = self.window
        if self.trouble or not window or window.tape.trouble:
            raise cannot_replay(self.trouble or (window.tape.trouble if window else ""))
        first = window.first_pass_of(self.optimizer)
        if first is None:
            raise cannot_replay("its gradients began before other optimizers' steps; try the next step")
        if first == len(window.passes):
            raise cannot_replay("backward() has not been called since the last step")
        for part in self.parts:
            part.seed = trial.options["seed"]
        self.require_replicas(trial)
        tape = window.tape
        operands = [[tape.operand(term) for term in terms] for terms in self.gradients]
        replay = Replay(tape, first, self.parts, trial.journal, Gates(trial.ranks), operands)
        self.require_faithful(replay, trial)
        replay.live_clips, replay.is_scaled = window.early_clips, window.scale != 1
        replay.divisors = [window.divisor_of(part.parameter) for part in self.parts]
        replay.notes += window.notes()
        is_added_to = any(ref.slot.storage is not None for terms in operands for term in terms for ref in term.refs)
        if is_added_to and id(self.optimizer) not in window.passes[first].finds_empty:
            replay.hint = "the gradient of an earlier step is still in .grad, as when zero_grad() is not called"
        self.read_stops(replay, window, trial, meant_rules)
        self.note_blind_spots(replay, window)
        return replay

    def require_replicas(self, trial: Trial) -> None:
        unlike = assign_shards(trial.ranks, self.parts, trial.options["sharded"], trial.notes)
        own = {part.name: self.first_values.get(id(part.parameter)) for part in self.parts if part.name in unlike}
        firsts = trial.ranks.gather(own)
        for name, pair in unlike.items():
            one, other = (firsts[rank][name] for rank in pair)
            if not (one and other and are_alike(one, other)):
                message = f"{in_words(pair)} hold different values of {name}; if each has a part of its own, give"
                raise Mishap("doubt", f'{message} {{"step": {{"sharded": [PATTERN]}}}} in --options', [])
        for name, pair in unlike.items():
            message = f"{in_words(pair)} disagree on {name}: it was the same on both, and earlier steps moved it apart"
            raise Mishap("wrong_gradient", message, pair, "", name)

    def require_faithful(self, replay: Replay, trial: Trial) -> None:
        plan = replay.plan(None, lambda _: True)
        if any(slot.has_history for entry in plan for slot in slots_read(entry, lambda _: True)):
            raise cannot_replay("part of its graph was made before the last step, or outside torch's own ops")
        with trial.journal.undoing(), replay.plain.gates.for_messages(), trial.ranks.running():
            replayed = replay.gradient(None).gradients
        errors, size = {}, 0.0
        for part, ours, theirs in zip(self.parts, replayed, self.gradients):
            for pair in zip(ours, theirs):
                again, real = (part.like_values(term.detach()).nan_to_num(0, 0, 0) for term in pair)
                errors[part.name] = length_of(again - real), length_of(real)
                size = math.hypot(size, length_of(real))
        for name, (error, own) in errors.items():
            if not error <= FAITHFUL * max(own, FAITHFUL * size):
                raise cannot_replay(f"code outside torch's own ops takes part in the gradient of {name}")

    def read_stops(self, replay: Replay, window: Window, trial: Trial, meant_rules: set[str]) -> None:
        names, complaint, named = trial.options["stops"], "", set[Cut]()
        window.cuts.found += replay.cuts_in(replay.entries)
        try:
            named = meant(window.cuts, names)
        except BadStop as error:
            complaint = str(error)
        if all(complaints := trial.ranks.gather(complaint)):
            raise Mishap("misuse", complaints[0], [])
        replay.named = lambda cut: is_weights(cut) or cut in named
        for cut in window.cuts.found:
            if cut.kind == "rule" and (cut in named or cut.names & meant_rules):
                replay.excuse = (
                    f"the custom gradient at {cut.site} is meant to differ from its derivative, and a replay cannot "
                    "allow for that; use check_step with `stops`"
                )

    def note_blind_spots(self, replay: Replay, window: Window) -> None:
        """What the tape cannot follow makes no finding, and no pass."""
        tape = window.tape
        if tape.has_opaque_op:
            replay.excuse = (
                f"the custom op at {tape.has_opaque_op} computes outside torch, so a replay cannot follow it"
            )
        read = {slot for entry in replay.plan(None, is_weights) for slot in slots_read(entry, is_weights)}
        last_root = max(place for place, entry in enumerate(tape.entries) if entry.op is None)
        exits = {slot: line for place, slot, line in tape.exits if place <= last_root}
        for entry in reversed(tape.entries[:last_root]):
            made = [*entry.written, *(ref.slot for ref in entry.made.values())]
            if line := next((exits[slot] for slot in made if slot in exits), ""):
                exits.update(dict.fromkeys(slots_read(entry, replay.named), line))
        named_numbers = {str(cut.site) for cut in window.cuts.found if replay.named(cut)}
        filled = {slot for entry in tape.entries for slot in (*entry.written, *(r.slot for r in entry.made.values()))}
        for part, terms, operands in zip(self.parts, self.gradients, replay.gradients):
            slot = tape.slots.get(part.values.untyped_storage())
            has_gradient = any(part.like_values(term.detach()).any() for term in terms)
            is_stale = replay.hint and filled.isdisjoint(ref.slot for operand in operands for ref in operand.refs)
            if has_gradient and slot not in read and part.values.numel() and not is_stale:
                replay.excuse = (
                    f"{part.name} has a gradient and is not read by the forward pass, as a master copy is not"
                )
            if not terms and slot in exits and exits[slot] not in named_numbers:
                replay.doubt = (
                    f"{part.name} gets no gradient, and its value leaves torch at {exits[slot]}, where a replay "
                    "cannot follow it; use check_step"
                )
