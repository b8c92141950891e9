"""`check` and `assert_grads`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradcheck_adapter.channel import Json
from gradcheck_adapter.passes import flatten

from . import _engine
from ._live import Live, flags_in, is_float, live, place_of_caller, tensor_spec
from ._result import Result


def spec_writer(call: Live, wrt: Any, options: dict[str, Any]) -> Callable[[str], Json]:
    """A function of a path without its extension, which names the files of large tensors."""
    parameters = call.parameters()
    tensors = {**call.tensors, **parameters}
    floats = [name for name, tensor in tensors.items() if is_float(tensor)]
    wrt = [*call.default_wrt(), *parameters] if wrt is None else call.arguments.select(wrt, floats, "wrt")
    if not wrt:
        raise TypeError("there is no float argument and no trainable parameter, so there is no gradient to check")
    call.keep_as_called(wrt)
    if "overwrites" in options:
        options["overwrites"] = call.arguments.select(options["overwrites"], [*tensors, "dy"], "overwrites")
    values = {name: call.value_of(tensor) for name, tensor in tensors.items() if name in call.tensors or name in wrt}
    domains = {
        name: domain
        for key, domain in options.pop("domain", {}).items()
        for name in call.arguments.select(key, floats, "domain")
    }
    if isinstance(options.get("ways"), str):
        options["ways"] = options["ways"].split(",")
    upstream = flatten(options.pop("dy")) if "dy" in options else options.pop("dys", None)
    dys = [None if dy is None else call.value_of(dy) for dy in upstream or []]
    head: Json = {"name": call.op, "op": call.op, "attrs": call.attributes, "wrt": wrt, **options}
    if call.unsaved:
        head["note"] = f"The call also had {', '.join(sorted(call.unsaved))}, which a spec cannot hold."

    def write(stem: str) -> Json:
        spec = {
            **head,
            "inputs": {name: tensor_spec(*value, f"{stem}.{k}.npy") for k, (name, value) in enumerate(values.items())},
        }
        for name in domains.keys() & values.keys():
            spec["inputs"][name]["domain"] = domains[name]
        if dys:
            spec["dys"] = [dy and tensor_spec(*dy, f"{stem}.dy{k}.npy") for k, dy in enumerate(dys)]
        return spec

    return write


def check(
    fn: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    wrt: str | int | Sequence[str | int] | None = None,
    vjp: Callable[..., Any] | None = None,
    framework: str | None = None,
    **options: Any,
) -> Result:
    """Verifies the gradient of `fn(*args, **kwargs)` for its float arguments and trainable parameters.

    `options` are the flags of `gradcheck check` (order, mode, seed, dtype, timeout, max_elements) and the
    keys of a spec (name, dy, dys, overwrites, accuracy, skip, ways). `domain` maps arguments to domains.
    `reference` is a plain function of the same arguments, which `fn` must agree with, forward and backward;
    `surrogate` is one whose gradient `fn` must have. Either may be the name of a catalogue op, or `identity`."""
    options = {key: value for key, value in options.items() if value is not None}
    order = {"order": options.pop("order")} if "order" in options else {}
    flags = flags_in(options)
    with live(fn, args, kwargs, vjp, framework) as call, tempfile.TemporaryDirectory() as folder:
        call.find_parameters(call.tensors)
        call.name_counterparts(options)
        write = spec_writer(call, wrt, {**options, **order})
        worker = call.worker()
        report = _engine.report_of(["check", *flags], write(os.path.join(folder, "case")), worker.serve, folder)
    result = Result.of(report, report["cases"][0], place_of_caller(), write)
    result._error = worker.first_error
    return result


def assert_grads(fn: Callable[..., Any], /, *args: Any, **options: Any) -> Result:
    """`check`, which raises AssertionError with the report unless the verdict is pass."""
    __tracebackhide__ = True
    result = check(fn, *args, **options)
    if result.verdict != "pass":
        raise AssertionError(str(result))
    return result
