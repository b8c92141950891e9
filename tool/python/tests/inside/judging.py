"""Holds a case's report to its labels: its name gives the verdict, its docstring is a pattern that the report must
match, and `# here` marks the lines that may be named."""

import inspect
import linecache
import re

VERDICTS = {"right": "pass", "wrong": "fail", "unsure": "inconclusive"}


def cases_in(module):
    return {name: case for name, case in vars(module).items() if name.partition("_")[0] in VERDICTS}


def hold_to_its_labels(case, result, has_place=False):
    """Each marked line of the case's own source must be named."""
    text = str(result)
    assert result.verdict == VERDICTS[case.__name__.partition("_")[0]], text
    assert re.search(case.__doc__ or "", text), text
    places = [place for finding in result.findings for place in finding.places if not place.get("library")]
    assert all("# here" in linecache.getline(place["file"], place["line"]) for place in places), text
    lines, first = inspect.getsourcelines(case)
    marked = {number for number, line in enumerate(lines, first) if "# here" in line}
    assert marked <= {place["line"] for place in places}, text
    assert places or not has_place, text
