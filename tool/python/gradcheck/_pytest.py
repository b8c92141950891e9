"""The pytest plugin. It does nothing unless one of its flags is given."""

from __future__ import annotations

import collections
import functools
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from typing import Any
from xml.etree import ElementTree

import pytest
from gradcheck_adapter.imports import after_import


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gradcheck")
    group.addoption("--gradcheck-watch", action="store_true", help="check each custom gradient that the tests use")
    group.addoption(
        "--gradcheck-replace", action="store_true", help="use gradcheck in place of torch's and JAX's checkers"
    )
    group.addoption("--gradcheck-options", metavar="FILE", help="options by op name, for both of these")


def replace_in(ours: str, awaited: str, module: str, names: tuple[str, ...]) -> None:
    def stand_in(original: Any) -> Any:
        # The drop-in is imported late, since it may be its own import that brings the framework in.
        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return getattr(importlib.import_module(f".{ours}", __package__), original.__name__)(*args, **kwargs)

        vars(call)["gradcheck_original"] = original
        return call

    def replace() -> None:
        for name in names:
            replacement = stand_in(getattr(sys.modules[module], name))
            for holder in filter(None, map(sys.modules.get, [module, f"{module}.gradcheck"])):
                setattr(holder, name, replacement)

    after_import(awaited, replace)


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.tally: collections.Counter[str] = collections.Counter()
        self.recorder: Any = None
        self.report = ""
        self.folder = ""
        self.flags: list[str] = []
        namespace = config.known_args_namespace
        if namespace.gradcheck_replace:
            from gradcheck_adapter.frameworks import OUTLINES

            for name, outline in OUTLINES.items():
                if outline.checkers:
                    replace_in(name, *outline.checkers)
        if namespace.gradcheck_watch or namespace.gradcheck_options:
            from . import _watch

            self.folder = tempfile.mkdtemp(prefix="gradcheck-")
            config.add_cleanup(lambda: shutil.rmtree(self.folder, ignore_errors=True))
            if namespace.gradcheck_options:
                self.flags = ["--options", os.path.join(config.invocation_params.dir, namespace.gradcheck_options)]
            read = self.engine("--print-settings")
            if read.returncode != 0:
                raise pytest.UsageError(read.stderr.strip())
            self.settings = read.stdout
            self.recorder = _watch.start(self.folder, self.settings)
            self.recorder.records = namespace.gradcheck_watch

    def engine(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        from ._engine import program

        return subprocess.run(
            [program(), "watch", *self.flags, *arguments], capture_output=True, text=True, check=False
        )

    def pytest_sessionstart(self) -> None:
        if self.recorder and hasattr(self.config, "workerinput"):
            self.recorder.configure(self.config.workerinput["gradcheck_folder"], self.settings)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["gradcheck_folder"] = self.folder

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.tally.update(getattr(node, "workeroutput", {}).get("gradcheck_tally", {}))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if drop_in := sys.modules.get(f"{__package__}._drop_in"):
            self.tally.update(drop_in.tally)
        if self.recorder and session.exitstatus != pytest.ExitCode.INTERRUPTED:
            self.recorder.check_all()
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["gradcheck_tally"] = dict(self.tally)
        elif self.recorder:
            self.recorder.pending.clear()
            junit = os.path.join(self.folder, "cases.xml")
            done = self.engine("--collect", self.folder, "--format=junit", f"--output={junit}")
            self.report = done.stdout * self.recorder.records + done.stderr
            if done.returncode in (1, 2) and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            if done.returncode == 1:
                self.add_failures_to_junit(junit)

    def add_failures_to_junit(self, path: str) -> None:
        """They go to that plugin alone, since the terminal has a section for them."""
        writers = [plugin for plugin in self.config.pluginmanager.get_plugins() if type(plugin).__name__ == "LogXML"]
        for case in ElementTree.parse(path).iter("testcase"):
            if (failure := case.find("failure")) is None:
                continue
            name, text = case.attrib["name"], f"{failure.get('message')}\n{failure.text}"
            place = (case.get("file", ""), None, name)
            for writer in writers:
                writer.pytest_runtest_logreport(
                    pytest.TestReport(f"gradcheck::{name}", place, {}, "failed", text, "call")
                )
                writer.pytest_runtest_logreport(
                    pytest.TestReport(f"gradcheck::{name}", place, {}, "passed", None, "teardown")
                )

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("gradcheck")
        if self.config.option.gradcheck_replace:
            counts = ", ".join(f"{count} {what}" for what, count in self.tally.items())
            terminalreporter.line(f"in place of the frameworks' checkers: {counts or 'no call'}")
        terminalreporter.write(self.report)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest.py, which may import a checker or define an op."""
    namespace = early_config.known_args_namespace
    if namespace.gradcheck_watch or namespace.gradcheck_replace:
        early_config.pluginmanager.register(Session(early_config), "gradcheck-session")
