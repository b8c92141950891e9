"""Holds a framework's table of refusals to what it really throws."""

import pytest
from gradcheck_adapter.prose import means

MEANINGS = ["no_gradient", "no_compiler", "forward", "vmap", "compile", "autocast"]


def thrown_by(call):
    with pytest.raises(Exception) as caught:
        call()
    return caught.value


def assert_each_row_reads_its_call(table, calls, slip):
    """`calls` has one for each row, in order. `slip` is a plain mistake, which no row may excuse."""
    errors = [thrown_by(call) for call in calls]
    assert len(errors) == len(table)
    assert [(row, error) for row, error in zip(table, errors) if not row.fits(error)] == []
    assert [meaning for meaning in MEANINGS if means(thrown_by(slip), meaning, table)] == []
