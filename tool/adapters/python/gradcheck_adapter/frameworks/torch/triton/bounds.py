"""Stops a load or store of Triton's interpreter that would leave the kernel's tensors, before it does damage."""

from __future__ import annotations

from typing import Any

from gradcheck_adapter.framework import Function


def guard_memory(replace: Function, aborts: bool) -> None:
    import os
    import sys

    import numpy as np
    from triton.runtime import interpreter

    builder, executor = interpreter.InterpreterBuilder, interpreter.GridExecutor
    to_host, masked_load, masked_store = (
        executor._init_args_hst,
        builder.create_masked_load,
        builder.create_masked_store,
    )
    atomic_rmw, atomic_cas, int_to_ptr = builder.create_atomic_rmw, builder.create_atomic_cas, builder.create_int_to_ptr
    spans: list[tuple[str, int, int]] = []  # Each argument's name, and the ends of its storage.

    def add_spans(name: str, argument: Any) -> None:
        if isinstance(argument, tuple):
            for member in argument:
                add_spans(name, member)
        elif hasattr(tensor := getattr(argument, "base", argument), "untyped_storage"):
            storage = tensor.untyped_storage()
            spans.append((name, storage.data_ptr(), storage.data_ptr() + storage.nbytes()))

    def launch(self: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = to_host(self, args, kwargs)
        spans.clear()
        for name, argument in [*zip(self.arg_names, args), *kwargs.items()]:
            add_spans(name, argument)
        return args, kwargs

    def kernel_line() -> str:
        # The interpreter adds its own globals to those of a kernel's module.
        frame: Any = sys._getframe()
        while frame.f_back and (
            "interpreter_semantic" not in frame.f_globals or frame.f_globals["__name__"].startswith("triton.")
        ):
            frame = frame.f_back
        return f"{frame.f_code.co_filename}:{frame.f_lineno}"

    def require_inside(access: str, pointers: Any, mask: Any) -> None:
        addresses = pointers.data[np.broadcast_to(mask, pointers.data.shape).astype(bool)].astype(np.int64)
        width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        for _, start, end in spans:
            addresses = addresses[(addresses < start) | (addresses > end - width)]
        if not spans or not addresses.size:
            return
        address = int(addresses[0])
        name, start, end = min(spans, key=lambda span: max(span[1] - address, address + width - span[2]))
        message = (
            f"{kernel_line()}: {access} out of range in program {interpreter.interpreter_builder.grid_idx}: "
            f"it is at element {(address - start) // width} of {name}, which has {(end - start) // width}"
        )
        if not aborts:
            raise IndexError(message)
        # An exception would pass for the op's refusal of a bad index.
        print(message, file=sys.stderr, flush=True)
        os.abort()

    def load(self: Any, pointers: Any, mask: Any, *rest: Any, **named: Any) -> Any:
        require_inside("a load", pointers, mask.data)
        return masked_load(self, pointers, mask, *rest, **named)

    def store(self: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **named: Any) -> Any:
        require_inside("a store", pointers, mask.data)
        return masked_store(self, pointers, value, mask, *rest, **named)

    def update(self: Any, operation: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        require_inside("an atomic", pointers, mask.data)
        return atomic_rmw(self, operation, pointers, value, mask, *rest)

    def exchange(self: Any, pointers: Any, *rest: Any) -> Any:
        require_inside("an atomic", pointers, True)
        return atomic_cas(self, pointers, *rest)

    def make_pointer(self: Any, *arguments: Any) -> Any:
        spans.clear()  # An address from a table may lead to any tensor.
        return int_to_ptr(self, *arguments)

    replace(executor, "_init_args_hst", launch)
    replace(builder, "create_masked_load", load)
    replace(builder, "create_masked_store", store)
    replace(builder, "create_atomic_rmw", update)
    replace(builder, "create_atomic_cas", exchange)
    replace(builder, "create_int_to_ptr", make_pointer)
