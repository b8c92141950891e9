"""No rank enters a collective before all of its group have reached it. So if one throws or hangs, the others are
not stuck in the backend, and the process group stays in order."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from gradcheck_adapter.framework import Native

from ..applying import is_in_custom_forward
from .operands import argument_of, is_in_backward, mapped, role_of, tensors_in, wrapping
from .program import Suspects, caller_of, key_of
from .ranks import Ranks

POINT_TO_POINT = {"send": "dst", "recv_": "src"}


def group_of(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if (boxed := argument_of(op, args, kwargs, "process_group")) is not None:
        return dist.ProcessGroup.unbox(boxed)
    named = argument_of(op, args, kwargs, "group_name")
    return dist.distributed_c10d._resolve_process_group(named) if isinstance(named, str) else named


def work_in(result: Any) -> Any:
    last = result[-1] if isinstance(result, tuple) else result
    return dist.Work.unbox(last) if isinstance(last, torch.ScriptObject) else None


class Gates:
    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.counts: collections.Counter[Any] = collections.Counter()
        self.messages: dict[Any, tuple[str, str, Callable[[], Any] | None]] = {}  # By their work.

    @contextlib.contextmanager
    def for_messages(self) -> Iterator[None]:
        """Both ends of a message may be posted long before they are waited for, so its gate is at the wait."""

        def wait(plain: Any, work: Any, *args: Any, **kwargs: Any) -> Any:
            key, meaning, then = self.messages.pop(work, ("", "", None))
            if key:
                self.ranks.wait([key], meaning)
            done = plain(work, *args, **kwargs)
            if then:
                with torch.no_grad(), torch.utils._python_dispatch._disable_current_modes():
                    then()
            return done

        with wrapping(dist.Work, "wait", wait) if self.ranks.count > 1 else contextlib.nullcontext():
            yield

    def run(self, op: Any, args: Any, kwargs: dict[str, Any], then: Callable[[], Any] | None = None) -> Any:
        """`then` is called once the results are there."""
        name, group = role_of(op).name, group_of(op, args, kwargs)
        members = dist.get_process_group_ranks(group) if group is not None else []
        if name in POINT_TO_POINT:
            return self.post(op, args, kwargs, members[argument_of(op, args, kwargs, POINT_TO_POINT[name])], then)
        if len(members) > 1 and name != "recv_any_source_":
            self.counts[tuple(members)] += 1
            gate = f"gate {members} {self.counts[tuple(members)]}"
            if self.ranks.store.add(gate, 1) == len(members):
                self.ranks.store.set(f"{gate} open", "1")
            else:
                self.ranks.wait([f"{gate} open"], f"waits in {name.strip('_')}")
        result = op(*args, **kwargs)
        if then:
            if op.namespace != "c10d":
                mapped(tensors_in(result), torch.ops._c10d_functional.wait_tensor)
            elif (work := work_in(result)) is not None:
                work.wait()
            then()
        return result

    def post(self, op: Any, args: Any, kwargs: dict[str, Any], peer: int, then: Callable[[], Any] | None) -> Any:
        result, own = op(*args, **kwargs), self.ranks.rank
        route = (own, peer) if role_of(op).name == "send" else (peer, own)
        self.counts["message", route] += 1
        message = f"message {route} {self.counts['message', route]}"
        self.ranks.store.set(f"{message} {own}", "1")
        self.messages[work_in(result)] = f"{message} {peer}", f"waits for a message with rank {peer}", then
        return result


class CollectiveCuts:
    """A plain collective has no backward pass, so what it brings from other ranks is a constant to autograd."""

    def __init__(self) -> None:
        self.is_active = False
        self.suspects: Suspects = {}
        self.on_trial: set[str] = set()
        self.counts: collections.Counter[str] = collections.Counter()
        self.brought: dict[tuple[str, int], list[Native]] = {}

    def meet(self, op: Any, outputs: list[Native], learns: bool) -> Callable[[], None]:
        """Returns what is to be done once the outputs are there."""
        outputs = [output for output in outputs if output.is_floating_point()]
        is_plain = self.is_active and op.namespace == "c10d" and not is_in_backward() and not is_in_custom_forward()
        site = caller_of() if is_plain and outputs else None
        if site is None:
            return lambda: None
        line, name = key_of(site), role_of(op).name.strip("_")
        self.counts[line] += 1
        call = line, self.counts[line]
        self.suspects[line] = site.places(f"this collective ({name}) has no backward pass, so the gradient is cut here")
        own = [output.clone() if "reduce" in name and "scatter" not in name else 0 for output in outputs]

        def hold() -> None:
            if learns:
                self.brought[call] = [output - kept for output, kept in zip(outputs, own)]
            elif line in self.on_trial:
                for output, kept, brought in zip(outputs, own, self.brought.get(call, ())):
                    output.copy_(kept + brought)

        return hold
