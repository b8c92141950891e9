"""What the end-to-end tests share. It is also a pytest plugin."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "build/gradcheck"
CACHE = Path(os.environ.get("GRADCHECK_CACHE", ROOT / ".cache"))
DATA = ROOT.parent / "shared/data"
FRAMEWORKS = ["tfjs", "tfjs-wasm", "torch", "jax", "tensorflow", "mlx"]
THROWN = re.compile(r"\w*(Error|Exception)\b")

# A shell's background job ignores it, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["NODE_PATH"] = str(CACHE / "node/node_modules")
os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
for variable in ("GITHUB_STEP_SUMMARY", "GITHUB_WORKSPACE", "CI_PROJECT_DIR"):
    os.environ.pop(variable, None)


def interpreter(target):
    """The program that runs this framework; skips the test if it is not installed."""
    name = target.split(":")[0]
    if name == "numpy":
        return sys.executable
    folder = CACHE / ("node" if name.startswith("tfjs") else name)
    if not (folder / ".installed").exists():
        pytest.skip(f"{name} is not installed")
    return "node" if name.startswith("tfjs") else str(folder / "bin/python")


def on(target):
    """Tests run side by side, so one worker each is quicker than two."""
    return ["--target", target, "--node" if target.startswith("tfjs") else "--python", interpreter(target), "-j", "1"]


def shell(*command, **options):
    options = {"capture_output": "stdout" not in options, "text": True, "errors": "replace", **options}
    return subprocess.run([str(word) for word in command], check=False, **options)


def must(*command, **options):
    done = shell(*command, **options)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


def gradcheck(*arguments, spec=None, **options):
    text = spec if spec is None or isinstance(spec, str) else json.dumps(spec)
    return shell(PROGRAM, *arguments, *([] if spec is None else ["-"]), input=text or "", **options)


def report(*arguments, **options):
    done = gradcheck(*arguments, "--format", "json", **options)
    assert done.stdout, done.stderr
    return {**json.loads(done.stdout), "exit": done.returncode}


def get_their_answers(framework, *files, seeds=1):
    """Asserts it of files of right_* and wrong_* cases for the Python package."""
    command = [interpreter(framework), ROOT / "scripts/judges/labelled.py", *files, "--seeds", seeds]
    must(*command, env={**os.environ, "PYTHONPATH": str(ROOT / "build/python"), "OMP_NUM_THREADS": "1"})


def kinds(case):
    return [finding["kind"] for finding in case["findings"]]


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def run_script(target, script, folder):
    path = folder / ("repro.js" if target.startswith("tfjs") else "repro.py")
    path.write_text(script)
    return shell(interpreter(target), path)


def reproduces(done, finding):
    """Whether a repro script failed of the fault itself, and not of a mistake in the script."""
    got = re.search(r"^got: (.*)", done.stdout, re.MULTILINE)
    if done.returncode == 0 or "expected:" not in done.stdout:
        return False
    if finding["kind"] in ("crash", "timeout"):
        return done.returncode < 0 and not got
    if finding["kind"] in ("forward_throws", "gradient_throws", "missing_gradient") and "got" not in finding:
        return bool(got) and set(words_of(finding["message"])[:4]) <= set(words_of(got[1]))
    return bool(got) and done.returncode == 1 and not done.stderr.count("Traceback") and not THROWN.match(got[1])


def words_of(text):
    return re.findall(r"[A-Za-z]+", text.split("\n")[0])


def pytest_collection_modifyitems(config, items):
    """The outside data sets are no part of the project; where they are laid beside it, they run too."""
    if not DATA.is_dir() and (left_out := [item for item in items if item.get_closest_marker("outside_data")]):
        items[:] = [item for item in items if item not in left_out]
        config.hook.pytest_deselected(items=left_out)


def pytest_terminal_summary(terminalreporter):
    if not DATA.is_dir():
        terminalreporter.line(f"There is no {DATA}, so the tests marked outside_data did not run.")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    result = (yield).get_result()
    if result.skipped and os.environ.get("CI"):
        result.outcome = "failed"
        result.longrepr = f"in CI, a skipped test is a failure: {result.longrepr}"
