"""`fuzz`: a family of shapes, from Python."""

from __future__ import annotations

import itertools
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gradcheck_adapter.frameworks import OUTLINES, PLAIN
from gradcheck_adapter.run.arguments import Arguments, is_array
from gradcheck_adapter.run.binding import parameters_of, takes_keywords
from gradcheck_adapter.wire.channel import Json

from . import _engine
from ._live import flags_in, live, place_of_caller
from ._result import Result


def shape_in(text: Any) -> Any:
    return (
        [int(size) if size.isdigit() else size for size in text.replace(",", " ").split()]
        if isinstance(text, str)
        else list(text)
    )


def family_of(given: Any) -> Json:
    """`"B T D"`, a list of sizes, or a tensor of a spec."""
    if not isinstance(given, Mapping):
        return {"shape": shape_in(given)}
    return {key: shape_in(value) if key == "shape" else value for key, value in given.items()}


def always(spec: Json) -> Callable[[str], Json]:
    return lambda _: spec


def fuzz(
    fn: Callable[..., Any],
    inputs: Mapping[str, Any],
    /,
    *,
    dims: Mapping[str, Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    framework: str | None = None,
    vjp: Callable[..., Any] | None = None,
    runs: int | None = None,
    time: float | None = None,
    **options: Any,
) -> list[Result]:
    """Searches the family of `inputs` and `dims` for failing cases, and returns one shrunk result for each fault.

    An input is a shape such as "B T D", a tensor of a spec, or a live tensor, which stays as it is."""
    options = {key: value for key, value in options.items() if value is not None}
    flags = flags_in(options)
    skip = options.pop("skip", [])
    flags += [f"--skip={name}" for name in ([skip] if isinstance(skip, str) else skip)]
    ways = options.pop("ways", [])
    flags += [f"--ways={name}" for name in ([ways] if isinstance(ways, str) else ways)]
    domains = options.pop("domain", {})
    flags += ([f"--time={time}"] if time else []) + ([f"--runs={runs or 200}"] if runs or not time else [])
    fixed = {name: tensor for name, tensor in inputs.items() if is_array(tensor)}
    framework = framework or (PLAIN.name if vjp else Arguments(fn, (), fixed).framework(fn))
    if framework is None:
        raise TypeError(f"shapes do not say which framework to use; pass framework= one of {', '.join(OUTLINES)}")
    given = {**dict.fromkeys(inputs), **fixed, **(kwargs or {})}
    # By position as far as the signature allows, as for a function of a file.
    order = [p.name for p in parameters_of(fn) or [] if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    order = list(itertools.takewhile(inputs.__contains__, order)) if takes_keywords(fn) else order
    args = tuple(
        given.pop(name) for name in order[: next((k for k, name in enumerate(order) if name not in given), len(order))]
    )
    with live(fn, args, given, vjp, framework) as call, tempfile.TemporaryDirectory() as folder:
        call.name_counterparts(options)
        varying = inputs.keys() - fixed.keys()
        sized = {name for name, value in call.attributes.items() if isinstance(value, dict) and value.keys() == {"dim"}}
        attributes = {name: value for name, value in call.attributes.items() if name not in varying}
        call.attributes = {name: value for name, value in attributes.items() if name not in sized}
        spec: Json = {"name": call.op, "op": call.op, "attrs": attributes, "dims": dims, **options}
        spec["inputs"] = {name: family_of(inputs[name]) for name in inputs if name in varying}
        for name, tensor in {**call.tensors, **call.parameters()}.items():
            spec["inputs"][name] = call.input_spec(name, call.value_of(tensor))
        for key, domain in domains.items():
            for name in call.arguments.select(key, list(spec["inputs"]), "domain"):
                spec["inputs"][name]["domain"] = domain
        if call.parameters() and not any(flag.startswith("--dtype") for flag in flags):
            flags.append(f"--dtype={call.value_of(next(iter(call.parameters().values())))[1]}")
        report = _engine.report_of(
            ["fuzz", *flags],
            {key: value for key, value in spec.items() if value is not None},
            call.worker().serve,
            folder,
        )
        found = [json.loads(Path(folder, case["file"]).read_text(encoding="utf-8")) for case in report["cases"]]
    if not found and not report["summary"]["pass"]:
        raise ValueError(
            f"no case of the family was verified ({report['summary']}); run `check` on one member to see why"
        )
    place = place_of_caller()
    return [Result.of(report, case, place, always(saved)) for case, saved in zip(report["cases"], found)]
