"""A query that stands for many. They go through the framework's vmap, for as long as that is shown to give the
numbers of plain calls, and otherwise one by one."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable

import numpy as np

from ..errors import Suppressor
from ..framework import Native
from ..wire.channel import Json, Payload
from ..wire.tensors import Array, Value, decode, decode_all, same_bits
from .program import Program
from .shared_graph import SharedGraph

ROUNDINGS = 256  # By which a batched gradient may differ. A batched output may not, as it is subtracted from others.


def is_close(a: Array, b: Array) -> bool:
    return a.shape == b.shape and bool(np.abs(a - b).max() <= ROUNDINGS * np.finfo(b.dtype).eps * np.abs(b).max())


class Stacks:
    """Lasts as long as its program."""

    def __init__(self, program: Program, values: dict[str, Value], suppressor: Suppressor) -> None:
        self.program, self.framework, self.values = program, program.framework, values
        self.suppressor = suppressor
        self.differs: set[tuple[int, str]] = set()
        self.seconds = 0.0

    def results(self, request: Json, payload: Payload) -> list[Array]:
        """The outputs or the gradients, each with a leading axis."""
        began = time.perf_counter()
        found = self.gradients(request, payload) if request["order"] else self.outputs(request, payload)
        self.seconds += time.perf_counter() - began
        return found

    def arrays(self, tensors: list[Native]) -> list[Array]:
        if any(tensor is None for tensor in tensors):
            raise TypeError("an absent gradient cannot be stacked")
        return [self.framework.to_numpy(tensor) for tensor in tensors]

    def by_either(
        self,
        key: tuple[int, str],
        count: int,
        plain: Callable[[int], list[Native]],
        batched: Callable[[], list[Native]],
        is_shown: Callable[[list[Array]], bool],
    ) -> list[Array]:
        pays = self.seconds >= self.framework.seconds_to_batch
        if pays and key not in self.differs and not (self.program.owned.is_anything() or self.program.held):
            found = self.suppressor(lambda: self.arrays(batched()))
            if found and self.suppressor(lambda: is_shown(found)):
                return found
            self.differs.add(key)
        stacks: list[Array] = []
        for k in range(count):
            tensors = self.suppressor(functools.partial(plain, k))
            if tensors is None:
                raise ValueError("a member throws")
            members = self.arrays(tensors)
            stacks = stacks or [np.empty((count, *member.shape), member.dtype) for member in members]
            if [(m.shape, m.dtype) for m in members] != [(stack.shape[1:], stack.dtype) for stack in stacks]:
                raise ValueError("the results differ in form")
            for stack, member in zip(stacks, members):
                stack[k] = member
        return stacks

    def outputs(self, request: Json, payload: Payload) -> list[Array]:
        program, tensor, count = self.program, self.program.copy, request["stacked"]
        edit = request["queries"][0]["edits"][0]
        name, new = edit["input"], decode(edit["values"], payload).array
        array, dtype = self.values[name]
        points = program.copy.blank((count, *array.shape), array)
        points[...] = array
        points.reshape(-1).view(new.dtype)[decode(edit["indices"], payload).array] = new

        def inputs_at(point: Array) -> dict[str, Native]:
            return {key: tensor(point, dtype) if key == name else tensor(*value) for key, value in self.values.items()}

        def plain(k: int) -> list[Native]:
            return program.evaluate(program.owned.bind(program.dressed(inputs_at(points[k, ...])), []))

        def batched() -> list[Native]:
            inputs, run = program.start(inputs_at(points), 0), program.pure()
            return list(self.framework.tools["vmap"](lambda x: run({**inputs, name: x}), [0])(inputs[name]))

        def is_shown(stacks: list[Array]) -> bool:
            return all(
                same_bits(stack[k], member)
                for k in (0, count - 1)
                for stack, member in zip(stacks, self.arrays(plain(k)))
            )

        return self.by_either((0, name), count, plain, batched, is_shown)

    def gradients(self, request: Json, payload: Payload) -> list[Array]:
        tensor, query, unused = self.program.copy, request["queries"][0], request.get("unused", ())
        call = SharedGraph(self.program, self.values, request, query, payload)
        back = call.record(call.inputs, 0)[1]
        given = decode_all(query["dys"], payload)
        used = {k: dy for k, dy in enumerate(given) if dy is not None and k not in unused}

        def with_dys(*dys: Native) -> list[Native]:
            placed = dict(zip(used, dys))
            return list(back([placed.get(k) for k in range(len(given))]))

        def for_part(pick: Callable[[Array], Array]) -> list[Native]:
            return with_dys(*[tensor(pick(dy.array), dy.dtype) for dy in used.values()])

        def batched() -> list[Native]:
            dys = [tensor(*dy) for dy in used.values()]
            return list(self.framework.tools["vmap"](with_dys, [0] * len(dys))(*dys))

        def is_shown(stacks: list[Array]) -> bool:
            # A gradient is linear in dy, so the sum vouches for every member.
            picks: list[Callable[[Array], Array]] = [
                lambda stack: stack[0, ...],
                lambda stack: np.asarray(stack.sum(0)),
            ]
            return all(
                is_close(pick(stack), member)
                for pick in picks
                for stack, member in zip(stacks, self.arrays(for_part(pick)))
            )

        key = (1, request["wrt"][0])
        return self.by_either(
            key, request["stacked"], lambda k: for_part(lambda stack: stack[k, ...]), batched, is_shown
        )
