"""Tensors that are written to between the forward pass that saves them and the backward pass that reads them."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from gradcheck_adapter.framework import Native
from gradcheck_adapter.places.flows import Flows
from gradcheck_adapter.places.sites import Frame, Site, Stack, folder_of, frames_from, is_plumbing

from ..freeing import is_freed
from .calls import TORCH, copy_of, quietly, storage_of

MODULES = folder_of(torch, "nn", "modules", "activation.py"), folder_of(torch, "nn", "modules", "dropout.py")


def is_followed(frame: FrameType) -> bool:
    """Of torch's own code, only layers that work in place are, for a model that has no line of the user's."""
    file = frame.f_code.co_filename
    return file in MODULES or not (is_plumbing(file) or file.startswith(TORCH))


class Saved:
    def __init__(self, tensor: Native, number: int, op: str) -> None:
        self.tensor, self.number, self.op = tensor.detach(), number, op
        self.values = copy_of(tensor) if storage_of(tensor) is not None else None
        self.version = tensor._version

    def has_changed(self) -> bool:
        tensor, values = self.tensor, self.values
        if values is None or tensor._version != self.version:
            return values is not None
        if is_freed(tensor):  # Its owner has freed it, and will refill it.
            return False
        return not (torch.equal(tensor, values) or torch.allclose(tensor, values, 0, 0, equal_nan=True))


class SavedTensors:
    """The backward pass gets each as it was saved, unless its write is the `faulty` one."""

    def __init__(self, flows: Flows) -> None:
        self.flows = flows
        self.op = ""  # The one that is running.
        self.count = 0
        self.changed: set[int] = set()  # Their numbers, in the order of saving.
        self.watched: list[Saved] = []
        self.stack: Stack | None = None

    def keeping(self, stack: Stack) -> Any:
        self.count, self.stack = 0, stack
        return torch.autograd.graph.saved_tensors_hooks(self.pack, self.unpack)

    def pack(self, tensor: Native) -> Saved:
        with quietly():
            saved = Saved(tensor, self.count, self.op)
        self.count += 1
        if saved.number in self.changed:
            self.watched.append(saved)
        return saved

    def unpack(self, saved: Saved) -> Native:
        with quietly():
            if not saved.has_changed():
                return saved.tensor
            self.changed.add(saved.number)
            if self.flows.mends(("saved", saved.number)):
                return saved.values
            if saved.tensor._version != saved.version:
                raise RuntimeError("autograd refuses a tensor that was written to since it was saved")
            return saved.tensor

    @contextlib.contextmanager
    def finding_writes(self) -> Iterator[None]:
        """Looks at the tensors that changed in the last run after each line, since a write may go through NumPy."""
        last: list[Any] = []  # The frame and the line that have just run.

        def trace(frame: FrameType, event: str, _: Any) -> Any:
            if event == "call" and not is_followed(frame):
                return None
            with quietly():
                written = [saved for saved in self.watched if saved.has_changed()]
            for saved in written:
                self.watched.remove(saved)
                self.blame(saved, *last)
            running = next(filter(is_followed, frames_from(frame.f_back)), frame) if event == "return" else frame
            last[:] = running, running.f_lineno
            return trace

        before, self.watched = sys.gettrace(), []
        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(before)
            self.watched = []

    def blame(self, saved: Saved, frame: FrameType, line: int) -> None:
        assert self.stack
        site = Site.of([Frame.running(frame)._replace(line=line), *self.stack.frames(frame.f_back)], TORCH)
        self.flows.mended["saved", saved.number] = self.flows.suspect("write", site, saved.op)
