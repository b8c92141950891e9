"""Settles which ranks hold the same piece of each parameter, and refuses ranks that do not fit together."""

from __future__ import annotations

import fnmatch
import math
from typing import Any

from gradcheck_adapter.wire.channel import Json

from .parts import Part, is_distributed, length_of
from .ranks import Mishap, Ranks, in_words

SAME_VALUES = 1e-4  # As a share of their norm. Replicas drift a little where kernels add in any order.


def matches(name: str, patterns: list[str]) -> bool:
    """A pattern need not spell out the wrappers around the model."""
    bare = ".".join(step for step in name.split(".") if step not in ("module", "_orig_mod"))
    return any(fnmatch.fnmatchcase(spelling, pattern) for spelling in (name, bare) for pattern in patterns)


def fingerprint(part: Part) -> list[float]:
    values = part.values.nan_to_num(0, 0, 0)
    return [part.dot(values, "fingerprint"), length_of(values)]


def are_alike(one: list[float], other: list[float]) -> bool:
    return all(math.isclose(a, b, abs_tol=SAME_VALUES * one[1]) for a, b in zip(one, other))


def require_same(ranks: Ranks, options: Json) -> None:
    given = ranks.gather(options)
    for rank, theirs in enumerate(given):
        for name, value in theirs.items():
            if value != given[0][name]:
                message = f"ranks 0 and {rank} were given different options: {name} is {given[0][name]} and {value}"
                raise Mishap("misuse", message, [])


def assign_shards(ranks: Ranks, parts: list[Part], sharded: list[str], notes: list[str]) -> dict[str, list[int]]:
    """Returns the parameters whose replicas have different values, each with two such ranks."""
    is_own = {part.name: matches(part.name, sharded) for part in parts}
    held: list[dict[str, Any]] = ranks.gather(
        {
            part.name: {
                "key": part.key,
                "form": f"{str(part.parameter.dtype).removeprefix('torch.')}{list(part.parameter.shape)}",
                "values": fingerprint(part) if ranks.count > 1 else [],
                "is_cut_by_hand": is_own[part.name] and not is_distributed(part.parameter),
            }
            for part in parts
        }
    )
    names = list({name: None for theirs in held for name in theirs})
    for pattern in sharded:
        if not any(matches(name, [pattern]) for name in names):
            raise Mishap("misuse", f"sharded: {pattern!r} matches no trainable parameter", [])
    for name in (name for name in names if not matches(name, sharded)):
        forms = [theirs[name]["form"] if name in theirs else "absent or frozen" for theirs in held]
        if other := next((rank for rank, form in enumerate(forms) if form != forms[0]), 0):
            raise Mishap(
                "misuse",
                f"ranks 0 and {other} were given different parameters: {name} is {forms[0]} and {forms[other]}; "
                "if each rank has its own, name it in `sharded`",
                [],
            )
    copies = copy_groups(held)
    if max(map(copies.count, copies)) > 1:
        groups = (in_words([rank for rank, own in enumerate(copies) if own == first]) for first in sorted(set(copies)))
        notes.append(f"these hold equal shards, and count as replicas of each other: {'; '.join(groups)}")
    unlike = {}
    for name in names:
        holders = [rank for rank, theirs in enumerate(held) if name in theirs]
        first = {held[rank][name]["key"]: rank for rank in reversed(holders)}
        for rank in holders:
            own = held[rank][name]
            if not are_alike(held[first[own["key"]]][name]["values"], own["values"]):
                unlike[name] = [first[own["key"]], rank]
    for part in parts:
        if is_own[part.name] and ranks.is_distributed and (part.name in unlike or not is_distributed(part.parameter)):
            part.shard += f"@{copies[ranks.rank]}"
    return {name: pair for name, pair in unlike.items() if not matches(name, sharded)}


def copy_groups(held: list[dict[str, Any]]) -> list[int]:
    """For each rank, the first with the same shards, as under data parallelism over tensor parallelism. Shards that are
    equal on all ranks show only that they were seeded alike."""
    shards = [{name: own["values"] for name, own in theirs.items() if own["is_cut_by_hand"]} for theirs in held]

    def is_copy(one: dict[str, Any], other: dict[str, Any]) -> bool:
        return one.keys() == other.keys() and all(are_alike(one[name], other[name]) for name in one)

    firsts = [next(rank for rank, other in enumerate(shards) if is_copy(other, own)) for own in shards]
    is_grid = len(set(firsts)) > 1 and len(set(map(firsts.count, firsts))) == 1
    return firsts if is_grid else list(range(len(held)))
