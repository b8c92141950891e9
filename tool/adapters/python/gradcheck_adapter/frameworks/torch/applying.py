"""From torch 2.14 on, `Function.apply` is written in C++. A name that is bound to it, as by `sine = Sine.apply`, then
leads past any wrapper, so such names are bound anew for as long as the calls must be seen."""

from __future__ import annotations

import collections
import contextlib
import gc
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.autograd import Function

from gradcheck_adapter.run.references import References


def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """Goes through the base class, as older releases do."""
    return super(Function, cls).apply(*args, **kwargs)


def is_in_custom_forward() -> bool:
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def is_bound_apply(value: Any) -> bool:
    owner = value.__self__ if type(value) is types.BuiltinMethodType else None
    return isinstance(owner, type) and issubclass(owner, Function) and value.__name__ == "apply"


class BoundApplies:
    def __init__(self) -> None:
        self.bound: collections.deque[Any] | None = None  # Sought once, since that walks the whole heap.
        self.references = References()

    @contextlib.contextmanager
    def through_the_base_class(self) -> Iterator[None]:
        if isinstance(vars(Function)["apply"], classmethod):
            yield
            return
        if self.bound is None:
            bound = list(filter(is_bound_apply, gc.get_objects()))
            self.references.doubles = {id(method): types.MethodType(apply, method.__self__) for method in bound}
            self.references.search_everywhere(bound)
            self.bound = collections.deque(bound)  # It keeps their ids taken, where no later search looks.
        with mock.patch.object(Function, "apply", classmethod(apply)):
            try:
                self.references.install()
                yield
            finally:
                self.references.restore()
