"""Has the engine find the place of a fault that has been found without it."""

from __future__ import annotations

from typing import Any

from gradcheck_adapter.frameworks import PLAIN, part_of
from gradcheck_adapter.places.inquiry import Subject
from gradcheck_adapter.run.program import UserOp
from gradcheck_adapter.run.worker import Worker
from gradcheck_adapter.wire.channel import Json, Payload

from . import _engine


class FailedCall(Worker):
    """The engine seeks a place only after a failure, so its one op has none of the gradient that it should have."""

    def __init__(self, subject: Subject, name: str) -> None:
        ops = {name: UserOp(lambda t: t + 0), f"{name}_vjp": UserOp(lambda dy, t: 0 * dy)}
        super().__init__(part_of(PLAIN.name, "target").create("cpu"), ops, "")
        self.subject, self.has_places = subject, True

    def experiment(self, request: Json, payload: Payload) -> Json:
        return self.inquiry.answer(request, self.subject)


def find_places(subject: Subject, name: str = "step", **options: Any) -> tuple[list[Json], str]:
    """A finding's `places` and `unplaced`. The subject runs in float64; `options` are keys of a spec."""
    spec = {"op": name, "inputs": {"t": {"data": [0.0], "shape": [1], "dtype": "float64"}}, **options}
    finding = _engine.report_of(["check"], spec, FailedCall(subject, name).serve)["cases"][0]["findings"][0]
    return finding["places"], finding.get("unplaced", "")
