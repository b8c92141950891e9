"""Undoes what a run of the step has changed, so that each starts alike and the last leaves no trace."""

from __future__ import annotations

import contextlib
import random
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from gradcheck_adapter.framework import Native
from gradcheck_adapter.run.owned import reachable

from .operands import components_of, on_resize, over_storage
from .parts import local


def random_state_of(device: Any) -> Callable[[], None]:
    """A function that brings it back."""
    if device.type == "cpu":
        state = torch.get_rng_state()
        return lambda: torch.set_rng_state(state)
    module = torch.get_device_module(device)
    state = module.get_rng_state(device)
    return lambda: module.set_rng_state(state, device)


def restorer_of(generator: Any) -> Callable[[], Any]:
    if isinstance(generator, np.random.Generator):
        numpys = generator.bit_generator.state
        return lambda: setattr(generator.bit_generator, "state", numpys)
    if hasattr(generator, "getstate"):
        pythons = generator.getstate()
        return lambda: generator.setstate(pythons)
    state = generator.get_state()
    return lambda: generator.set_state(state)


def keeps_its_own_books(module: Any) -> bool:
    """These wrappers' attributes mirror state in C++ or on other ranks."""
    return any(
        kind.__name__ in ("DistributedDataParallel", "FullyShardedDataParallel") for kind in type(module).__mro__
    )


def settle(modules: list[Any], has_failed: bool = False) -> None:
    """A forward pass with no backward pass leaves FSDP's parameters gathered, and a broken one leaves DDP waiting."""
    sharded = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    for module in modules:
        if isinstance(module, sharded):
            if module._get_fsdp_state()._is_root and hasattr(module, "reset_iter_state"):
                module.reset_iter_state()
            module.reshard()
        elif has_failed and isinstance(module, torch.nn.parallel.DistributedDataParallel):
            module.reducer._reset_state()


class Journal:
    def __init__(self, on_restore: Callable[[Any], None]) -> None:
        self.on_restore = on_restore  # Gets each storage.
        self.contents: weakref.WeakKeyDictionary[Any, Native] = weakref.WeakKeyDictionary()
        self.fresh: weakref.WeakSet[Any] = weakref.WeakSet()  # The storages that this run has made.
        self.leaves: dict[int, tuple[weakref.ref[Any], Native]] = {}  # With their gradients.
        self.books: list[Any] = []  # Storages that mirror state in C++, which cannot be undone with them.
        self.modules: list[Any] = []
        self.members: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self.generators: dict[Any, Callable[[], Any]] = {each: restorer_of(each) for each in (random, np.random)}
        self.keep_source_of_draws(torch.device("cpu"))

    def keep_reachable(self, roots: Any) -> None:
        kinds = (torch.nn.Module, torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
        modules: dict[int, Any] = {}
        for _, found in reachable(roots, lambda value: isinstance(value, kinds), entered=torch.nn.Module):
            if isinstance(found, torch.nn.Module):
                modules.update({id(module): module for module in found.modules()})
            elif not isinstance(found, random.SystemRandom):
                self.keep_generator(found)
        self.modules = list(modules.values())
        settle(self.modules)
        for module in self.modules:
            if isinstance(module, torch.nn.parallel.DistributedDataParallel) and module.static_graph:
                self.books.append(module.reducer._get_local_used_map().untyped_storage())  # It is written only once.
            if not keeps_its_own_books(module):
                held = [vars(module), module._buffers]
                self.members += [(members, dict(members)) for members in held if isinstance(members, dict)]

    def keep_source_of_draws(self, argument: Any) -> None:
        """For any argument of an op that draws."""
        device = argument.device if isinstance(argument, torch.Tensor) else argument
        if isinstance(argument, torch.Generator):
            self.keep_generator(argument)
        elif isinstance(device, torch.device) and device not in self.generators and device.type != "meta":
            self.generators[device] = random_state_of(device)

    def keep_generator(self, generator: Any) -> None:
        key = getattr(generator, "_cdata", id(generator))
        if key not in self.generators:
            self.generators[key] = restorer_of(generator)

    def keep_gradient(self, leaf: Native) -> None:
        known = self.leaves.get(id(leaf))
        if known is None or known[0]() is not leaf:
            self.leaves[id(leaf)] = weakref.ref(leaf), leaf.grad

    def keep_values(self, tensor: Native) -> None:
        storage = components_of(local(tensor))[-1].untyped_storage()
        if storage not in self.fresh and storage not in self.contents:
            self.contents[storage] = over_storage(storage, torch.uint8).clone()

    def note_copy(self, target: Native, source: Native) -> None:
        """DDP fills its book of used parameters from a tensor that Python has no other way to."""
        if target.layout is torch.strided and any(book is target.untyped_storage() for book in self.books):
            self.books.append(storage := source.untyped_storage())
            self.contents.pop(storage, None)

    def has_changed(self, tensor: Native) -> bool:
        storage = tensor.untyped_storage()
        if storage not in self.contents:
            return False
        before = over_storage(
            self.contents[storage].untyped_storage(),
            tensor.dtype,
            tensor.storage_offset(),
            tensor.shape,
            tensor.stride(),
        )
        return not torch.allclose(before, tensor, rtol=0, atol=0, equal_nan=True)

    def forget(self, storage: Any) -> None:
        self.contents.pop(storage, None)
        self.on_restore(storage)
        self.fresh.add(storage)

    @contextlib.contextmanager
    def undoing(self) -> Iterator[None]:
        self.fresh = weakref.WeakSet(self.books)
        has_failed = True
        try:
            with on_resize(self.forget):
                yield
            has_failed = False
        finally:
            try:
                self.undo(has_failed)
            except BaseException:  # Ctrl-C may come just now.
                self.undo(has_failed)
                raise

    def undo(self, has_failed: bool) -> None:
        for storage, contents in list(self.contents.items()):
            if storage.nbytes() >= len(contents):
                over_storage(storage, torch.uint8)[: len(contents)] = contents
            self.on_restore(storage)
        for key, (held, gradient) in list(self.leaves.items()):
            if (leaf := held()) is None:
                del self.leaves[key]
            elif leaf.grad is not gradient:
                leaf.grad = gradient
        for members, before in self.members:
            for name in members.keys() - before.keys():
                del members[name]
            members.update(before)
        for restore in self.generators.values():
            restore()
        torch.clear_autocast_cache()
        settle(self.modules, has_failed)
