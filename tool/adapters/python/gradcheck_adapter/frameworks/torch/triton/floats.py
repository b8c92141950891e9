"""The arithmetic that Triton's interpreter lacks: it computes on bfloat16's bits as integers, and has no libdevice."""

from __future__ import annotations

from typing import Any

from gradcheck_adapter.framework import Function


def mend_half_types(replace: Function) -> None:
    """Each operation on bfloat16 is done in float32 and rounded to the nearest, and so is a sum of float16."""
    import numpy as np
    import torch
    import triton.language as tl
    from triton.runtime import interpreter

    builder, handle_of = interpreter.InterpreterBuilder, interpreter.TensorHandle
    cast, convert, update = builder.cast_impl, builder.create_fp_to_fp, builder.create_atomic_rmw
    reduce = interpreter.ReduceScanOpInterface.apply

    def is_bfloat16(value: Any) -> bool:
        return isinstance(value, handle_of) and value.dtype.scalar == tl.bfloat16 and value.data.dtype == np.uint16

    def widened(value: Any) -> Any:
        if not is_bfloat16(value):
            return value
        return handle_of((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def rounded(numbers: Any) -> Any:
        narrow = torch.from_numpy(np.array(numbers, np.float32)).bfloat16()
        return handle_of(narrow.view(torch.int16).numpy().view(np.uint16), tl.bfloat16)

    def in_float32(operation: Function) -> Function:
        def run(self: Any, *arguments: Any) -> Any:
            result = operation(self, *map(widened, arguments))
            last = [value for value in arguments if isinstance(value, handle_of)][-1]  # It has the result's dtype.
            return rounded(result.data) if is_bfloat16(last) and result.data.dtype != bool else result

        return run

    def cast_any(self: Any, source: Any, dtype: Any) -> Any:
        return rounded(widened(source).data) if dtype.scalar == tl.bfloat16 else cast(self, widened(source), dtype)

    def convert_any(self: Any, source: Any, dtype: Any, mode: Any) -> Any:
        return convert(self, widened(source), dtype, mode)

    def update_any(self: Any, operation: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        if not is_bfloat16(value) or operation != interpreter._ir.ATOMIC_OP.FADD:
            return update(self, operation, pointers, value, mask, *rest)
        before, waiting = np.zeros_like(value.data), np.flatnonzero(mask.data)
        while waiting.size:  # Lanes with one address take turns.
            lanes = waiting[np.unique(pointers.data.flat[waiting], return_index=True)[1]]
            places = handle_of(pointers.data.flat[lanes], pointers.dtype)
            old = self.create_load(places, None, None, False)
            self.create_store(places, self.create_fadd(old, handle_of(value.data.flat[lanes], tl.bfloat16)), None, None)
            before.flat[lanes], waiting = old.data, np.setdiff1d(waiting, lanes)
        return handle_of(before, tl.bfloat16)

    def reduce_any(self: Any, tensors: Any) -> Any:
        if not isinstance(tensors, tuple):
            return reduce(self, tensors)
        recast, halves = interpreter.interpreter_semantic.cast, (tl.float16, tl.bfloat16)
        results = reduce(self, tuple(recast(t, tl.float32) if t.dtype in halves else t for t in tensors))
        return tuple(recast(r, t.dtype) if t.dtype in halves else r for r, t in zip(results, tensors))

    for name in ("unary_op", "binary_op", "ternary_op", "create_fma", "create_dot"):
        replace(builder, name, in_float32(getattr(builder, name)))
    replace(builder, "get_bf16", lambda self, value: rounded([value]))
    replace(builder, "cast_impl", cast_any)
    replace(builder, "create_fp_to_fp", convert_any)
    replace(builder, "create_atomic_rmw", update_any)
    replace(interpreter.ReduceScanOpInterface, "apply", reduce_any)


def supply_libdevice(replace: Function) -> None:
    """Its common functions become torch's."""
    import numpy as np
    import torch
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.language.extra.cuda import libdevice as cuda_libdevice
    from triton.runtime import interpreter

    names = (
        "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmod "
        "hypot lgamma log log10 log1p log2 pow rsqrt sin sinh sqrt tan tanh trunc rint=round nearbyint=round "
        "fast_expf=exp fast_logf=log fast_log2f=log2 fast_sinf=sin fast_cosf=cos fast_tanhf=tanh fast_powf=pow "
        "fast_dividef=div div_rn=div sqrt_rn=sqrt rcp_rn=reciprocal"
    )

    def by_torch(function: Function) -> Function:
        def run(*arguments: Any) -> Any:
            tensors = [interpreter.interpreter_semantic.to_tensor(argument) for argument in arguments]
            dtype = tensors[0].dtype
            if dtype not in (tl.float32, tl.float64):
                raise TypeError(f"libdevice takes float32 or float64, not {dtype}")
            data = function(*(torch.from_numpy(np.array(t.handle.data, tensors[0].handle.data.dtype)) for t in tensors))
            is_block = any(t.type.is_block() for t in tensors)
            kind = tl.block_type(dtype, list(data.shape)) if is_block else dtype
            return tl.tensor(interpreter.TensorHandle(data.numpy(), dtype), kind)

        return run

    supplied: dict[int, Function] = {}
    for pair in (name.split("=") for name in names.split()):
        for module in (libdevice, cuda_libdevice):
            if stub := getattr(module, pair[0], None):
                supplied[id(stub)] = by_torch(getattr(torch, pair[-1]))
                replace(module, pair[0], supplied[id(stub)])
                vars(supplied[id(stub)])["stub"] = stub  # It must live, so that its id stays its own.
    patch_language = interpreter._patch_lang

    def with_imported_names(kernel: Any) -> Any:
        for name, value in list(kernel.__globals__.items()):
            if id(value) in supplied:
                replace(Members(kernel.__globals__), name, supplied[id(value)])
        return patch_language(kernel)

    class Members:
        def __init__(self, members: dict[str, Any]) -> None:
            self.__dict__ = members

    replace(interpreter, "_patch_lang", with_imported_names)
