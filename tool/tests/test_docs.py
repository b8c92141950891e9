"""Runs what the manual shows. A code block whose first line is a comment naming a file is written to that
file, and a `console` block is a transcript: each `$` line runs, and must print the lines below it.
It must exit with 0, unless it ends in a comment such as `# exits 1`."""

import os
import re
from pathlib import Path

import pytest
from support import PROGRAM, ROOT, interpreter, must, shell

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if "```console" in p.read_text()], ids=lambda page: page.name)
def test_transcripts(page, tmp_path):
    for name in ["scripts", "corpora", "fuzz", "checkers"]:
        (tmp_path / name).symlink_to(ROOT / name)
    python = Path(interpreter("torch")).parent
    environment = {
        **os.environ,
        "PATH": f"{PROGRAM.parent}:{python}:{os.environ['PATH']}",
        "PYTHONPATH": str(PROGRAM.parent / "python"),
        "GLOO_SOCKET_IFNAME": "lo",
        "GRADCHECK_FUZZ_DIR": "fuzz-work",
    }
    for language, text in blocks(page):
        if named := re.match(r"(?:#|//|/\*) ([\w.]+\.\w+)(?: \*/)?\n", text):
            (tmp_path / named[1]).write_text(text)
        for command, shown in (
            re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE) if language == "console" else []
        ):
            if command.startswith("python jax_"):
                command = interpreter("jax") + command.removeprefix("python")
            done = shell("bash", "-c", command, cwd=tmp_path, env=environment)
            printed = done.stdout + done.stderr
            code = re.search(r"# exits (\d)$", command)
            assert done.returncode == (int(code[1]) if code else 0), f"{command}\n{printed}"
            for piece in re.split(r"\.\.\.|\n", shown):
                assert piece.strip() in printed, f"{command}\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\(([^)#:]+)[)#]", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_catalogues_page_names_every_op():
    table = "".join(line for line in (ROOT / "docs/ops.md").read_text().splitlines() if line.startswith("|"))
    reference = must(PROGRAM, "ops", "--markdown")
    assert re.findall(r"`(\w+)`", table) == re.findall(r"^\| `(\w+)\(", reference, re.MULTILINE)


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 21_000
