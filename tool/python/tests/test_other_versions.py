"""Frameworks outside the range that scripts/test-versions tries, played by modules that hold only a version."""

import os
import sys

import pytest
from support import ROOT, gradcheck, shell

SPEC = {"op": "neg", "inputs": {"x": [1.0]}}


@pytest.fixture
def install(tmp_path):
    def with_version(framework, version):
        (tmp_path / f"{framework}.py").write_text(f"__version__ = {version!r}\n")
        return {**os.environ, "PYTHONPATH": f"{tmp_path}:{ROOT / 'build/python'}"}

    return with_version


@pytest.mark.parametrize(
    ("framework", "version", "oldest"), [("torch", "2.1.2+cu121", "2.4"), ("jax", "0.4.38", "0.5")]
)
def test_an_old_release_is_refused_in_one_line(install, framework, version, oldest):
    environment, line = install(framework, version), f"needs {framework} {oldest} or later, and this is {version}\n"
    done = gradcheck("check", "--target", framework, "--python", sys.executable, spec=SPEC, env=environment)
    assert (done.returncode, done.stderr.count("\n"), done.stderr.endswith(line)) == (2, 1, True)
    code = f"import gradcheck, numpy; gradcheck.check(abs, numpy.ones(2), framework={framework!r})"
    assert shell(sys.executable, "-c", code, env=environment).stderr.endswith(line)


@pytest.mark.parametrize(("version", "reason"), [("2.1.2", "needs torch 2.4 or later"), ("10.0", "cannot be watched")])
def test_watch_lets_the_program_run_on_any_release(install, version, reason):
    done = gradcheck("watch", "--", sys.executable, "-c", "import torch; print('ran')", env=install("torch", version))
    assert (done.returncode, done.stdout.startswith("ran\n"), reason in done.stdout) == (3, True, True), done
