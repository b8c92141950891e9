"""The Python package, its pytest plugin, and the ways in that the README opens with."""

import json
import os
import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import PROGRAM, ROOT, interpreter, must, shell

INSIDE = Path(__file__).parent / "inside"
STEPS = Path(__file__).parent / "steps"
PATH = [ROOT / "build/python", INSIDE, ROOT / "scripts/benchmark"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, PATH)), "OMP_NUM_THREADS": "1"}
USERS_TESTS = """
import pytest, torch
from torch.autograd import gradcheck

class Lazy(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, dy: dy * 2.001)

def test_sine():
    assert gradcheck(torch.sin, torch.randn(3, dtype=torch.float64, requires_grad=True))

def test_lazy():
    assert gradcheck(Lazy.apply, torch.randn(3, dtype=torch.float64, requires_grad=True))
"""


def run_pytest(framework, folder, *arguments):
    command = [interpreter(framework), "-m", "pytest", "-q", "-c", os.devnull, "-p", "no:cacheprovider"]
    return shell(*command, "--rootdir", folder, *arguments, cwd=folder, env=ENVIRONMENT)


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow", "mlx", "numpy"])
def test_suite(framework):
    done = run_pytest(framework, INSIDE, *INSIDE.glob(f"{framework}_*suite.py"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


@pytest.mark.parametrize("suite", ["alone", "watch", "ranks"])
def test_steps_on_torch(suite):
    done = run_pytest("torch", STEPS, f"{suite}_suite.py")
    assert done.returncode == 0, done.stdout + done.stderr


def test_torchs_own_module_tests_agree():
    printed = must(interpreter("torch"), ROOT / "scripts/judges/module_db.py", "--every", 8, env=ENVIRONMENT)
    counts = json.loads(printed)
    assert counts["pass"] > 30
    assert counts["caught"] > 5


@pytest.mark.parametrize(
    ("flags", "status", "expected"),
    [
        ([], 0, "2 passed"),
        (["--gradcheck-replace", "-n", 2], 1, "in place of the frameworks' checkers: 1 (pass|fail), 1 (pass|fail)"),
        (["--gradcheck-watch", "-n", 1], 1, r"fail: wrong gradient of Lazy with respect to x(?s:.*)2 passed"),
    ],
)
def test_the_pytest_plugin(tmp_path, flags, status, expected):
    (tmp_path / "test_users.py").write_text(USERS_TESTS)
    done = run_pytest("torch", tmp_path, "--junitxml=junit.xml", *flags)
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (int(suite.get("failures")), len(suite.findall("testcase/failure"))) == (status, status)
    assert re.search(expected, done.stdout), done.stdout + done.stderr
    assert (done.returncode, "= gradcheck =" in done.stdout) == (status, bool(flags))


OPTIONS_TESTS = (
    USERS_TESTS
    + """
def test_inside(request):
    assert request.config.getoption("--options") == "mine"
    assert gradcheck(lambda x: Lazy.apply(x).sin(), torch.randn(3, dtype=torch.float64, requires_grad=True))
"""
)


def test_options_reach_the_drop_ins_and_a_suite_keeps_its_own_flag(tmp_path):
    (tmp_path / "test_users.py").write_text(OPTIONS_TESTS)
    (tmp_path / "conftest.py").write_text("def pytest_addoption(parser):\n    parser.addoption('--options')\n")
    (tmp_path / "options.json").write_text('{"Lazy": {"tolerance": 1e-3}, "Lazzy": {"leave_out": true}}')
    done = run_pytest("torch", tmp_path, "--options=mine", "--gradcheck-replace", "--gradcheck-options=options.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "checkers: 3 pass" in done.stdout
    assert re.search("no op named 'Lazzy' was seen.*Lazy", done.stdout)


@pytest.mark.parametrize("first", ["jax.test_util", "gradcheck.jax"])
def test_jaxs_checker_is_replaced_whichever_is_imported_first(tmp_path, first):
    (tmp_path / "test_users.py").write_text(
        f"import {first}, jax.test_util\ndef test_sine():\n    jax.test_util.check_grads(jax.numpy.sin, (0.5,), 1)\n"
    )
    done = run_pytest("jax", tmp_path, "--gradcheck-replace")
    assert (done.returncode, "checkers: 1 pass" in done.stdout) == (0, True), done.stdout


def test_the_wheel_holds_the_package_and_its_entry_points(tmp_path):
    # Without CMake, which would compile the program once more.
    build = ["-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-C", "wheel.cmake=false", "-w", tmp_path]
    must(interpreter("numpy"), *build, ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    version = must(PROGRAM, "--version").split()[-1]
    assert "pytest11" in (tmp_path / f"gradcheck-{version}.dist-info/entry_points.txt").read_text()
    code = "import gradcheck, numpy; gradcheck.assert_grads(numpy.negative, numpy.ones(2), vjp=lambda dy, x: -dy)"
    must(interpreter("numpy"), "-c", code, cwd=tmp_path, env={**os.environ, "GRADCHECK_PROGRAM": PROGRAM})
    assert (tmp_path / "gradcheck/py.typed").exists()
