"""What a check returns: a case of the JSON report, with its keys as attributes."""

from __future__ import annotations

import dataclasses
import html
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from gradcheck_adapter.wire.channel import Json

from . import _engine

T = TypeVar("T")
NUMBERS = ("got", "expected", "bound", "resolution", "input_value", "share")


def from_json(kind: type[T], members: Json) -> T:
    known = {item.name for item in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{key: float(value) if key in NUMBERS else value for key, value in members.items() if key in known})


@dataclass
class Finding:
    kind: str
    input: str | None = None
    index: list[int] | None = None
    got: float | None = None
    expected: float | None = None
    bound: float | None = None
    way: str | None = None
    cause: str | None = None
    diagnosis: str | None = None
    message: str | None = None
    source: str | None = None
    extent: str | None = None
    map: str | None = None
    call: str | None = None
    traceback: str | None = None
    jacobian: Json | None = None
    output: int | None = None
    order: int | None = None
    places: list[Json] = field(default_factory=list)
    unplaced: str | None = None
    unexamined: list[str] = field(default_factory=list)
    share: float | None = None
    input_value: float | None = None
    ranks: list[int] | None = None


@dataclass
class Result:
    name: str
    op: str
    verdict: str
    findings: list[Finding] = field(default_factory=list)
    resolution: float | None = None
    resolution_is_absolute: bool = False
    reason: str | None = None
    notes: list[str] = field(default_factory=list)
    wrt: list[str] = field(default_factory=list)
    ways: list[str] = field(default_factory=list)
    dtype: str | None = None
    call: str | None = field(default=None, repr=False)
    file: str | None = field(default=None, repr=False)
    line: int | None = field(default=None, repr=False)
    elements: int | None = field(default=None, repr=False)
    position: int | None = field(default=None, repr=False)
    rerun: str | None = field(default=None, repr=False)
    baseline: str | None = field(default=None, repr=False)
    baseline_reason: str | None = field(default=None, repr=False)
    timings: Json | None = field(default=None, repr=False)
    report: Json = field(default_factory=dict, repr=False)  # The JSON report of this case alone.
    _spec: Callable[[str], Json] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, report: Json, case: Json, place: tuple[str, int], spec: Callable[[str], Json]) -> Result:
        case = {**{key: value for key, value in case.items() if key != "rerun"}, "file": place[0], "line": place[1]}
        alone = {**report, "cases": [case], "summary": {case["verdict"]: 1}}
        findings = [from_json(Finding, finding) for finding in case["findings"]]
        return from_json(cls, {**case, "findings": findings, "report": alone, "_spec": spec})

    def __bool__(self) -> bool:
        """So that `assert check(...)` cannot pass by mistake."""
        return self.verdict == "pass"

    def __str__(self) -> str:
        return _engine.run(["merge", "--verbose"], self.report).rstrip()

    def _page(self) -> str:
        return _engine.run(["merge", "--format", "html"], self.report)

    def _repr_html_(self) -> str:
        """For a notebook. The frame keeps the page's styles to itself, and the page sets its height."""
        style = "width: 100%; height: 480px; border: 0"
        return f'<iframe title="gradcheck" style="{style}" srcdoc="{html.escape(self._page())}"></iframe>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the report as a page if the name ends in .html, and otherwise the case as a spec. Its large tensors go
        to .npy files beside it."""
        path = os.path.abspath(path)
        stem, ending = os.path.splitext(path)
        if ending.lower() in (".html", ".htm"):
            text = self._page()
        else:
            assert self._spec is not None
            text = json.dumps(self._spec(stem)) + "\n"
        draft = f"{path}.{os.getpid()}.tmp"
        with open(draft, "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(draft, path)
