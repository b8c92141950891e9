"""Answers the tool's requests."""

from __future__ import annotations

import re
import warnings
from typing import Any

import numpy as np

from . import handwritten, program, script, user_file
from .channel import PROTOCOL, Channel, Json
from .framework import Framework, Native
from .launch import describe
from .tensors import Value, decode, decode_all, edited, encode

# How frameworks say that a gradient does not exist.
NO_GRADIENT = re.compile(
    r"not (yet )?(implemented|registered|found|support)|no gradient (is )?defined|has no entry for"
    r"|differentiate twice|cannot calculate vjp|\bNYI\b",
    re.IGNORECASE,
)


class Call:
    """The framework's tensors for one query, each a fresh copy."""

    def __init__(
        self, framework: Framework, values: dict[str, Value], request: Json, query: Json, payload: bytes
    ) -> None:
        self.framework = framework
        self.watched: list[tuple[str, Native, Value]] = []
        values = edited(values, query["edits"], payload)
        layouts = dict(enumerate(request["dy_layouts"]))
        self.inputs = {name: self._native(name, value, request["layouts"].get(name)) for name, value in values.items()}
        dys = decode_all(query.get("dys", []), payload)
        self.dys = [self._native("dy", dy, layouts.get(k)) for k, dy in enumerate(dys)]
        self.ddxs = [self._native("dy", ddx, None) for ddx in decode_all(query.get("ddxs", []), payload)]

    def _native(self, name: str, value: Value | None, layout: str | None) -> Native:
        if value is None:
            return None
        tensor = self.framework.tensor(value.array, value.dtype)
        if self.framework.view and layout and layout != "contiguous" and value.array.size > 1:
            tensor = self.framework.view(tensor, layout)
        self.watched.append((name, tensor, value))
        return tensor

    def mutated(self) -> list[str]:
        to_numpy = self.framework.to_numpy
        return [name for name, tensor, value in self.watched if to_numpy(tensor).tobytes() != value.array.tobytes()]


class Worker:
    def __init__(self, framework: Framework, path: str) -> None:
        self.framework = framework
        self.path = path
        program.namespace_of(framework.preamble)  # It may configure the framework.
        self.user_ops = user_file.load(path, framework.name) if path else {}
        self.values: dict[str, Value] = {}
        self.steps: list[program.Step] = []

    def serve(self, channel: Channel) -> None:
        # Steps past the edge of a domain are routine here.
        np.seterr(all="ignore")
        warnings.simplefilter("ignore")
        channel.send(self.greeting())
        while frame := channel.receive():
            request, payload = frame
            out = bytearray()
            if request["request"] == "load":
                reply = self.load(request, payload)
            elif request["request"] == "run":
                reply = {"answers": [self.answer(request, query, payload, out) for query in request["queries"]]}
            else:
                reply = {"script": script.write(self.framework, self.path, self.steps, self.values, request, payload)}
            channel.send(reply, out)

    def greeting(self) -> Json:
        framework = self.framework
        ops: Json = {
            name: {
                "call": row.call,
                "dtypes": framework.row_dtypes,
                "negative_index": row.negative,
                "large_index": row.large,
            }
            for name, row in framework.rows.items()
        }
        for name in self.user_ops:
            if framework.vjp is None and name.endswith("_vjp"):
                continue
            # Python's indexing wraps; beyond that, a function may do what its framework does.
            row = framework.rows.get(name)
            negative, large = (row.negative, row.large) if row else ((), ())
            ops[name] = {
                "call": name,
                "user": True,
                "negative_index": ["wrap", *negative, "unspecified"],
                "large_index": [*large, "unspecified"],
            }
        return {
            "protocol": PROTOCOL,
            "name": framework.name,
            "version": framework.version,
            "dtypes": framework.dtypes,
            "order": 2 if framework.vjp else 1,
            "layouts": framework.view is not None,
            "ops": ops,
            **framework.traits,
        }

    def load(self, request: Json, payload: bytes) -> Json:
        self.values = {name: decode(tensor, payload) for name, tensor in request["inputs"].items()}
        try:
            self.steps = [program.Step(node, self.framework, self.user_ops) for node in request["nodes"]]
        except program.Unsupported as error:
            return {"unsupported": str(error)}
        reply: Json = {"calls": [step.call for step in self.steps]}
        for accuracy in [self.framework.accuracy, *(step.row.accuracy for step in self.steps if step.row)]:
            if accuracy:
                reply["accuracy"] = accuracy
        return reply

    def answer(self, request: Json, query: Json, payload: bytes, out: bytearray) -> Json:
        answer: Json = {}
        call = Call(self.framework, self.values, request, query, payload)
        try:
            gradients: list[Native] = []
            if request["order"] == 0:
                outputs = program.run(self.steps, call.inputs, check_coverage=not query["edits"])
            else:
                outputs, gradients = self.differentiate(call, request["wrt"], request["order"])
            if request["outputs"]:
                answer["outputs"] = [self.encode(output, out) for output in outputs]
            answer["gradients"] = [self.encode_gradient(gradient, out) for gradient in gradients]
        except program.Unsupported as error:
            return {"error": {"kind": "unsupported", "message": str(error)}}
        except (Exception, SystemExit) as error:
            answer = {"error": self.failure(error, request["order"])}
        if self.framework.has_mutable_tensors and not query["edits"]:
            answer["mutated"] = call.mutated()
        return answer

    def differentiate(self, call: Call, wrt: list[str], order: int) -> tuple[list[Native], list[Native]]:
        vjp = self.framework.vjp
        if vjp is None:
            return handwritten.gradients(self.steps, self.user_ops, call.inputs, wrt, call.dys)

        def function(*xs: Native) -> list[Native]:
            return program.run(self.steps, {**call.inputs, **dict(zip(wrt, xs))})

        xs = [call.inputs[name] for name in wrt]
        if order == 1:
            return vjp(function, xs, call.dys)
        return [], script.second_vjp(vjp, function, xs, call.dys, call.ddxs)

    def failure(self, error: BaseException, order: int) -> Json:
        message = f"{type(error).__name__}: {error}".strip()
        is_missing = isinstance(error, NotImplementedError) or NO_GRADIENT.search(message)
        kind = "forward" if order == 0 else "no_gradient" if is_missing else "gradient"
        involves_user = any(step.row is None for step in self.steps)
        return {"kind": kind, "message": message[:2000], "traceback": describe(error)[-6000:] if involves_user else ""}

    def encode(self, tensor: Native, out: bytearray) -> Json:
        array = self.framework.to_numpy(tensor)
        return encode(array, array.itemsize in (2, 4) and "bfloat16" in str(getattr(tensor, "dtype", "")), out)

    def encode_gradient(self, gradient: Native, out: bytearray) -> Any:
        if gradient is None:
            return None
        parts = self.framework.sparse_parts(gradient)
        if parts is None:
            return self.encode(gradient, out)
        return {"rows": self.encode(parts[0], out), "values": self.encode(parts[1], out), "shape": parts[2]}
