"""`check` and `assert_grads`."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gradcheck_adapter.run.arguments import Arguments, is_float, is_json
from gradcheck_adapter.run.passes import flatten
from gradcheck_adapter.wire.channel import Json
from gradcheck_adapter.wire.tensors import Value

from . import _engine
from ._held import tensor_spec, written_out
from ._live import Live, flags_in, live, place_of_caller
from ._result import Result


def spec_of(call: Live, wrt: list[str], options: dict[str, Any]) -> Json:
    tensors = {**call.tensors, **call.parameters()}
    floats = [name for name, tensor in tensors.items() if is_float(tensor)]
    call.keep_as_called(wrt)
    if "overwrites" in options:
        options["overwrites"] = call.arguments.select(options["overwrites"], [*tensors, "dy"], "overwrites")
    values = {
        name: call.values.get(name) or call.value_of(tensors[name])
        for name in tensors
        if name in call.tensors or name in wrt
    }
    domains = {
        name: domain
        for key, domain in options.pop("domain", {}).items()
        for name in call.arguments.select(key, floats, "domain")
    }
    if isinstance(options.get("ways"), str):
        options["ways"] = options["ways"].split(",")
    dys: list[Any] = []
    if "dy" in options and not is_json(options["dy"]):  # JSON is as a spec has it.
        dys = [Value(*call.value_of(dy)) for dy in flatten(options.pop("dy"))]
    elif not is_json(options.get("dys")):
        dys = [dy if is_json(dy) else Value(*call.value_of(dy)) for dy in options.pop("dys")]
    spec: Json = {"name": call.op, "op": call.op, "attrs": call.attributes, "wrt": wrt, **options}
    if call.unsaved:
        spec["note"] = f"The call also had {', '.join(sorted(call.unsaved))}, which a spec cannot hold."
    spec["inputs"] = {name: call.input_spec(name, value) for name, value in values.items()}
    for name in domains.keys() & values.keys():
        spec["inputs"][name]["domain"] = domains[name]
    if dys:
        spec["dys"] = [tensor_spec(*dy) if isinstance(dy, Value) else dy for dy in dys]
    return spec


def without_locals(error: BaseException | None) -> BaseException | None:
    """Its frames, and those that called them, would keep the engine's files open."""
    link, seen = error, set()
    while link and id(link) not in seen:
        seen.add(id(link))
        for innermost, _ in traceback.walk_tb(link.__traceback__):
            for frame, _ in traceback.walk_stack(innermost):
                if "gradcheck" in str(frame.f_globals.get("__package__")):
                    with contextlib.suppress(RuntimeError):  # It is still running.
                        frame.clear()
        link = link.__cause__ or link.__context__
    return error


class Checked(NamedTuple):
    result: Result
    error: BaseException | None  # The first exception of the function's own.


def check_call(
    fn: Callable[..., Any], args: tuple[Any, ...], given: dict[str, Any], originals: Mapping[int, Any] | None = None
) -> Checked:
    """A tensor that is given twice is checked as one first, as in the call, and then as two."""
    given = {key: value for key, value in given.items() if value is not None}
    kwargs, wanted, vjp, framework = (given.pop(key, None) for key in ("kwargs", "wrt", "vjp", "framework"))
    held: set[str] = set()  # The arguments that the function also reaches as parameters.

    def check_once(merges: bool) -> Checked:
        options = dict(given)
        order = {"order": options.pop("order")} if "order" in options else {}
        flags = flags_in(options)
        with live(fn, args, kwargs, vjp, framework, merges) as call:
            call.find_parameters(originals or {})
            held.update(call.owned.parameters.keys() & call.tensors.keys())
            call.name_counterparts(options)
            spec = spec_of(call, call.choose_wrt(wanted), {**options, **order})
            worker = call.worker()
            report = _engine.report_of(["check", *flags], spec, worker.serve)
        result = Result.of(report, report["cases"][0], place_of_caller(), functools.partial(written_out, spec))
        return Checked(result, without_locals(worker.first_error))

    arguments = Arguments(fn, args, kwargs or {}) if callable(fn) and not vjp else None
    if not arguments or not arguments.repeats or arguments.parts_repeats(wanted):
        return check_once(False)
    as_one = check_once(True)
    if held & set(arguments.repeats.values()):
        return as_one
    as_two = check_once(False)
    # The function may need them to be one. Otherwise a finding names its argument more closely in the second.
    has_fault = {finding.kind for finding in as_two.result.findings} - {"forward_throws", "wrong_forward"}
    return as_two if has_fault or (as_one.result and as_two.result) else as_one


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
    keys of a spec (name, dy, dys, overwrites, accuracy, tolerance, skip, ways, stops). `domain` maps arguments to domains.
    `reference` is a plain function of the same arguments, which `fn` must agree with, forward and backward;
    `surrogate` is one whose gradient `fn` must have. Either may be the name of a catalogue op, or `identity`."""
    return check_call(fn, args, {**options, "kwargs": kwargs, "wrt": wrt, "vjp": vjp, "framework": framework}).result


def assert_grads(fn: Callable[..., Any], /, *args: Any, **options: Any) -> Result:
    """`check`, which raises AssertionError with the report unless the verdict is pass."""
    __tracebackhide__ = True
    result = check(fn, *args, **options)
    if result.verdict != "pass":
        raise AssertionError(str(result))
    return result
