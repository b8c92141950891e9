"""Has the engine find the place of a fault that has been found without it."""

from __future__ import annotations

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


def find_places(subject: Subject, options: Json) -> Json:
    """A finding's `places`, or its `unplaced`. The subject runs in float64."""
    allowances = {key: options[key] for key in ("tolerance", "accuracy") if options[key] is not None}
    spec = {"op": "step", "inputs": {"t": {"data": [0.0], "shape": [1], "dtype": "float64"}}, **allowances}
    finding = _engine.report_of(["check"], spec, FailedCall(subject, "step").serve)["cases"][0]["findings"][0]
    return {key: finding[key] for key in ("places", "unplaced") if key in finding}
