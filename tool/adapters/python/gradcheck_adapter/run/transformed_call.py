"""A query in one of the optional ways."""

from __future__ import annotations

from ..errors import Unsupported, let_through
from ..framework import Framework, Function, Native
from ..prose import means
from ..wire.channel import Json
from ..wire.tensors import edited
from . import passes, transforms
from .call import Call
from .program import Program

TOOL_OF_WAY = {"forward": "jvp", "vmap": "vmap", "compile": "compile", "autocast": "autocast"}


def way_of(request: Json) -> str | None:
    return "forward" if request.get("forward") else request.get("transform", {}).get("way")


def tools_of(framework: Framework) -> dict[str, Function]:
    assert framework.vjp is not None
    return {"vjp": framework.vjp, "pure_vjp": framework.vjp, **framework.tools}


def kind_of(error: BaseException, framework: Framework, request: Json) -> str:
    if means(error, "no_compiler", framework.phrases):
        return "unsupported"
    way = way_of(request) or ""
    # Autocast needs no rule, so a forward pass that runs under it must have a backward pass.
    if means(error, way, framework.phrases) and (way != "autocast" or request["order"] == 0):
        return "no_rule"
    return "gradient" if request["order"] > 0 else "forward"


def free_part(program: Program, request: Json) -> tuple[Json, list[str]]:
    """The transform and the inputs that it differentiates. A parameter that its module holds can have no batch
    axis, and a function of the inputs cannot differentiate it."""
    transform, owned = request["transform"], program.owned
    held = () if owned.is_functional else owned.parameters
    batched = [name for name in transform["batched"] if name not in held]
    is_pure = transform["around"] == "gradient" and "pure_vjp" in program.framework.tools
    wrt = [name for name in request["wrt"] if not is_pure or name not in held]
    return {**transform, "batched": batched}, wrt


class TransformedCall(Call):
    def run(self) -> tuple[list[Native], list[Native]]:
        request, program, tools = self.request, self.program, tools_of(self.framework)
        if request.get("forward"):
            return [], program.replay(
                ("tangents", *request["wrt"]),
                lambda t, tangents: transforms.tangents_of(tools, program, t, request["wrt"], tangents),
                self.inputs,
                self.directions("tangents"),
            )
        if request["order"] == 2:
            around, ddxs = request["transform"]["around"], self.directions("ddxs")
            return [], transforms.mixed_second_gradients(
                tools, program, self.inputs, request["wrt"], self.dys(), ddxs, around
            )
        transform, wrt = free_part(program, request)
        dys = self.dys() if request["order"] > 0 else None
        if not wrt or (request["transform"]["batched"] and not transform["batched"]):
            # Only parameters are concerned, so this form is the plain call.
            return self.differentiate_plainly() if dys else (program(self.inputs), [])
        if transform["way"] == "compile":
            key = repr((transform["around"], wrt, transform["around"] == "op" or [dy is None for dy in dys or []]))
            compiler = tools["compile"]
            tools["compile"] = lambda f: program.compiled.get(key) or program.compiled.setdefault(key, compiler(f))
        other = None
        if "companion" in request:
            other = self.native_inputs(edited(self.values, request["companion"]["edits"], self.payload))
        program.start(self.inputs, 0)
        pure = program.pure()
        if (
            transform["around"] == "gradient"
            and tools["pure_vjp"] is not tools["vjp"]
            and not program.has_pure_gradient
        ):
            self.require_pure_gradient(pure, wrt)
        outputs, found = transforms.transformed(tools, pure, self.inputs, other, wrt, dys, transform)
        if dys is None or wrt == request["wrt"]:
            return outputs, found
        named = {**dict(zip(request["wrt"], self.differentiate_plainly()[1])), **dict(zip(wrt, found))}
        return outputs, list(named.values())

    def differentiate_plainly(self) -> tuple[list[Native], list[Native]]:
        vjp = tools_of(self.framework)["vjp"]
        outputs, found = passes.gradients(vjp, self.program, self.inputs, self.request["wrt"], self.dys())
        return outputs, found

    def require_pure_gradient(self, pure: Function, wrt: list[str]) -> None:
        try:
            passes.gradients(self.framework.tools["pure_vjp"], pure, self.inputs, wrt, self.dys())
        except Exception as error:
            let_through(error)
            raise Unsupported(str(error)) from None
        self.program.has_pure_gradient = True
        self.program.start(self.inputs, 0)
