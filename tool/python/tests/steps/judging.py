"""Holds a case's report to what its name, its docstring and its `# here` say."""

import inspect
import linecache
import re

VERDICTS = {"right": "pass", "wrong": "fail", "unsure": "inconclusive"}


def cases_in(module):
    return {name: case for name, case in vars(module).items() if name.partition("_")[0] in VERDICTS}


def hold_to_its_labels(case, result, has_place):
    text = str(result)
    assert result.verdict == VERDICTS[case.__name__.partition("_")[0]], text
    assert re.search(case.__doc__ or "", text), text
    places = [place for finding in result.findings for place in finding.places if not place.get("library")]
    assert all("# here" in linecache.getline(place["file"], place["line"]) for place in places), text
    assert places or not (has_place or "# here" in inspect.getsource(case)), text
