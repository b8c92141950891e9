"""The recorded faults, by cause.

`page` rewrites the counts in docs/faults.md and the README from corpora/faults.
`list` prints each cause, with its ops and its first spec.
`replay [TARGET...]` checks every spec, and runs its repro script."""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import FRAMEWORKS, ROOT, gradcheck, kinds, on, read_lines, report, reproduces, run_script

PAGE = ROOT / "docs/faults.md"
README = ROOT / "README.md"
SILENT, LOUD, ABSENT = GROUPS = ("Silently wrong", "Crashes or throws", "Not implemented")
GROUP_OF_KIND = {
    "wrong_gradient": SILENT,
    "wrong_forward": SILENT,
    "wrong_shape": SILENT,
    "non_finite_gradient": SILENT,
    "nondeterministic": SILENT,
    "mutates_input": SILENT,
    "accepted_bad_index": SILENT,
    "crash": LOUD,
    "timeout": LOUD,
    "forward_throws": LOUD,
    "gradient_throws": LOUD,
    "missing_gradient": ABSENT,
}


@dataclass
class Fault:
    """A spec, whose note is `KIND: CAUSE`."""

    target: str
    spec: dict[str, Any]

    @property
    def kind(self) -> str:
        return self.spec["note"].split(": ", 1)[0]

    @property
    def cause(self) -> tuple[str, str]:
        """The backends of a framework share its code; two frameworks do not."""
        return self.target.split("-")[0], self.spec["note"].split(": ", 1)[1]


def faults_of(target: str) -> list[Fault]:
    return [Fault(target, spec) for spec in read_lines(ROOT / f"corpora/faults/{target}.jsonl")]


def causes_by_group() -> dict[str, list[list[Fault]]]:
    """A cause that shows in several ways is in the first group that one of them belongs to."""
    causes: dict[tuple[str, str], list[Fault]] = {}
    for target in FRAMEWORKS:
        for fault in faults_of(target):
            causes.setdefault(fault.cause, []).append(fault)
    groups: dict[str, list[list[Fault]]] = {group: [] for group in GROUPS}
    for faults in causes.values():
        groups[min((GROUP_OF_KIND[fault.kind] for fault in faults), key=GROUPS.index)].append(faults)
    return groups


def table(*rows: list[Any]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |\n" for row in rows]
    return "".join([lines[0], "|---" * len(rows[0]) + "|\n", *lines[1:]])


def row_of(faults: list[Fault]) -> list[str]:
    targets = dict.fromkeys(fault.target for fault in faults)
    ops = dict.fromkeys(f"`{fault.spec['op']}`" for fault in faults)
    return [", ".join(targets), ", ".join(ops), faults[0].cause[1], f"`{faults[0].spec['name']}`"]


def current_page() -> str:
    """What stands above the counts is prose, and is kept."""
    groups = causes_by_group()
    counts = {group: Counter(faults[0].cause[0] for faults in causes) for group, causes in groups.items()}
    frameworks = dict.fromkeys(target.split("-")[0] for target in FRAMEWORKS)
    totals = table(
        ["framework", *(group.lower() for group in GROUPS)],
        *([framework, *(counts[group][framework] for group in GROUPS)] for framework in frameworks),
        ["all", *(len(groups[group]) for group in GROUPS)],
    )
    return PAGE.read_text().split("## Counts\n")[0] + f"## Counts\n\n{totals}"


def listing() -> str:
    return "\n".join(
        f"## {group}\n\n{table(['targets', 'ops', 'cause', 'first spec'], *map(row_of, causes))}"
        for group, causes in causes_by_group().items()
    )


def current_readme() -> str:
    groups = causes_by_group()
    silent, loud = len(groups[SILENT]), len(groups[LOUD])
    figure = (
        f"- [{silent + loud} distinct faults](docs/faults.md) in five frameworks are kept as specs, "
        f"{silent} of them silently wrong."
    )
    text, found = re.subn(r"^- \[\d+ .*\]\(docs/faults\.md\).*$", figure, README.read_text(), flags=re.MULTILINE)
    assert found == 1, "the README must give the number of faults once"
    return text


def problems_in(faults: list[Fault], folder: Path) -> list[str]:
    """Each spec must fail as noted, and its script must fail of that fault with the framework alone."""
    flags = on(faults[0].target)
    cases = report("check", *flags, spec=[fault.spec for fault in faults])["cases"]
    assert len(cases) == len(faults), "a spec does not open"
    problems = []
    for fault, case in zip(faults, cases):
        if kinds(case)[:1] != [fault.kind]:
            problems.append(f"{case['name']}: noted as {fault.kind}, but gives {kinds(case) or case['verdict']}")
            continue
        script = gradcheck("repro", *flags, spec=fault.spec).stdout
        done = run_script(fault.target, script, folder)
        if re.search(r"\bgradcheck\b|gradcheck_adapter", script) or not reproduces(done, case["findings"][0]):
            problems.append(f"{case['name']}: its script does not show it\n{done.stdout}{done.stderr}")
    return problems


def replay(targets: list[str]) -> int:
    problems = []
    with tempfile.TemporaryDirectory() as folder:
        for target in targets:
            faults = faults_of(target)
            found = problems_in(faults, Path(folder))
            print(
                *found, f"{target}: {len(faults) - len(found)} of {len(faults)} specs reproduce", sep="\n", flush=True
            )
            problems += found
    return int(bool(problems))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["page", "list", "replay"])
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(FRAMEWORKS):
        parser.error(f"no faults are recorded for {', '.join(sorted(unknown))}")
    if arguments.command == "replay":
        return replay(arguments.targets or FRAMEWORKS)
    if arguments.command == "list":
        print(listing())
        return 0
    PAGE.write_text(current_page())
    README.write_text(current_readme())
    return 0


if __name__ == "__main__":
    sys.exit(main())
