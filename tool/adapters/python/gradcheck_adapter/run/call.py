"""One query: its tensors in the framework, and the passes that it asks for."""

from __future__ import annotations

from ..errors import Unsupported
from ..framework import Function, Native
from ..wire.channel import Json, Payload
from ..wire.tensors import Array, Value, decode, decode_all, edited, same_bits, scaled
from . import passes
from .handwritten import Tape
from .passes import Tensors
from .program import Program

# The first of two backward passes gets this multiple of dy. With the same dy, state that is multiplied by it would
# stay right wherever it is 1, which is how single entries are confirmed.
EARLIER_DY = -0.5


class Call:
    """Each tensor is a fresh copy."""

    def __init__(
        self, program: Program, values: dict[str, Value], request: Json, query: Json, payload: Payload
    ) -> None:
        self.program, self.framework = program, program.framework
        self.request, self.query, self.payload = request, query, payload
        self.watched: list[tuple[str, Native, Array]] = []
        self.values = edited(values, query["edits"], payload) if query["edits"] else values
        self.inputs = program.owned.bind(self.native_inputs(self.values), request["wrt"])
        if "alias" in request:
            kept, dropped = request["alias"]
            self.inputs[dropped] = self.inputs[kept]

    def native(self, name: str, value: Value | None, layout: str | None) -> Native:
        if value is None:
            return None
        array, dtype = value
        tensor = self.program.copy(array, dtype)
        if layout and layout != "contiguous" and self.framework.view and array.size > 1:
            tensor = self.framework.view(tensor, layout)
        self.watched.append((name, tensor, array))
        return tensor

    def native_inputs(self, values: dict[str, Value]) -> Tensors:
        # Only a caller chooses a layout, and a parameter has none.
        layouts, parameters = self.request["layouts"], self.program.owned.parameters
        inputs = {
            name: self.native(name, value, None if name in parameters else layouts.get(name))
            for name, value in values.items()
        }
        if self.program.dress:
            for name, tensor in self.program.dress(inputs, layouts.keys() - parameters.keys()).items():
                inputs[name] = tensor
                self.watched.append((name, tensor, values[name].array))
        return inputs

    def companion_inputs(self) -> Tensors:
        shared = {name: tensor for name, tensor in self.inputs.items() if name in self.program.owned.parameters}
        return {**self.native_inputs(edited(self.values, self.request["companion"]["edits"], self.payload)), **shared}

    def dys(self, query: Json | None = None, scale: float = 1) -> list[Native]:
        query = query or self.query
        layouts, layout = self.request["dy_layouts"], query.get("dy_layout")
        unused = self.request.get("unused", ()) if self.framework.vjp else ()
        return [
            None
            if dy is None or k in unused
            else self.native("dy", scaled(decode(dy, self.payload), scale), layouts[k] if k < len(layouts) else layout)
            for k, dy in enumerate(query["dys"])
        ]

    def directions(self, key: str) -> list[Native]:
        return [self.native("dy", value, None) for value in decode_all(self.query[key], self.payload)]

    def mutated(self) -> list[str]:
        to_numpy, held = self.framework.to_numpy, self.program.held
        return [
            name
            for name, tensor, array in self.watched
            if not same_bits(to_numpy(tensor), array) and not (held and held.has_written(tensor))
        ]

    def differentiate(self, f: Function) -> tuple[list[Native], list[Native]]:
        """The outputs, where they come for free, and the gradients."""
        request, vjp, wrt = self.request, self.framework.vjp, self.request["wrt"]
        if "companion" in request:
            return [], self.interleave(f)
        earlier = self.dys(scale=EARLIER_DY) if request.get("twice") else None
        if vjp is None:
            tape = Tape(self.program, self.inputs)
            if earlier:
                tape.backward(wrt, earlier)
            return tape.outputs, tape.backward(wrt, self.dys())
        replay, key = self.program.replay, (request["order"], *wrt)
        if earlier and self.program.frees_storage:
            raise Unsupported("a second backward pass would read storage that has been freed")
        if earlier:
            outputs, gradients = passes.gradients(vjp, f, self.inputs, wrt, self.dys(), earlier)
        elif request["order"] == 1:
            outputs, gradients = replay(
                key, lambda t, dys: passes.gradients(vjp, f, t, wrt, dys), self.inputs, self.dys()
            )
        else:
            given = self.inputs, self.dys(), self.directions("ddxs")
            outputs, gradients = (
                [],
                replay(key, lambda t, *more: passes.second_gradients(vjp, f, t, wrt, *more), *given),
            )
        return outputs, gradients

    def interleave(self, f: Function) -> list[Native]:
        companion, wrt = self.request["companion"], self.request["wrt"]
        own = int(companion["first"])
        points = [self.companion_inputs()]
        points.insert(own, self.inputs)
        if self.framework.vjp is None:
            tapes = [Tape(self.program, point, k != own) for k, point in enumerate(points)]
            # Its own backward pass comes first: state on a stack then fails in one order, and in a queue in the other.
            return [tapes[k].backward(wrt, self.dys()) for k in (own, 1 - own)][0]
        vjp, pullback = self.framework.vjp, self.framework.pullback
        return list(passes.interleaved(vjp, pullback, f, points, wrt, [self.dys(), self.dys()], own))
