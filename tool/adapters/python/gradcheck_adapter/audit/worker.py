"""A worker that can take on its framework's whole API."""

from __future__ import annotations

from typing import Any

from ..errors import describe
from ..framework import Framework, Function
from ..run.program import UserOp
from ..run.worker import Worker
from ..wire.channel import Json
from . import public_api
from .suites import Suites


class AuditWorker(Worker):
    def __init__(self, framework: Framework, user_ops: dict[str, UserOp], path: str) -> None:
        super().__init__(framework, user_ops, path)
        self.own_ops = set(user_ops)
        self.suites = Suites({})
        self.tables: Any = None
        self.others: dict[str, Function] | None = None

    def answer_other(self, request: Json) -> Json:
        kind = request["request"]
        if kind == "suites":
            self.open_suites(request["files"])
            return self.greeting()
        if kind == "api":
            return {
                "aliases": public_api.aliases_among(self.functions()),
                "sampled": sorted(self.tables.ops.keys() - self.own_ops) if self.tables else [],
                "problems": self.suites.problems,
                "others": sorted(self.other_functions()) if request["others"] else [],
            }
        if kind == "samples" and self.tables:
            return {
                "specs": self.tables.samples(
                    request["op"], request["seed"], request.get("format"), "untried" in request
                )
            }
        if kind == "formats" and self.tables:
            return {"formats": self.tables.formats(request["op"], request["among"])}
        if kind == "probe":
            return {"gradient": public_api.has_gradient(self.other_functions()[request["op"]], self.framework)}
        return {}

    def open_suites(self, files: dict[str, str]) -> None:
        self.suites = Suites(files)
        try:
            self.tables = self.framework.tables and self.framework.tables()
        except Exception as error:
            self.suites.problems.append(
                f"the tables of {self.framework.name}'s own tests do not load: {describe(error)}"
            )
        self.user_ops = {**(self.tables.ops if self.tables else {}), **self.suites.ops, **self.user_ops}

    def functions(self) -> dict[str, object]:
        return {name: public_api.function_behind(name, op.function) for name, op in self.user_ops.items()}

    def other_functions(self) -> dict[str, Function]:
        if self.others is None:
            self.others = public_api.functions_besides(self.functions().values(), self.framework.name)
        return self.others

    def script_setting(self) -> str:
        lines = []
        for step in self.program.steps:
            if step.op in self.suites.ops and step.op not in self.own_ops:
                lines.append(self.suites.definition(step.op))
            elif self.tables and step.op in self.tables.ops and step.op not in self.own_ops:
                lines.append(self.tables.definition(step))
        return "\n\n".join([self.setting, *(["ops = {}"] if lines and not self.path else []), *lines])
