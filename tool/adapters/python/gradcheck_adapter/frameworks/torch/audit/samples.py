"""PyTorch's test samples, as specs."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from gradcheck_adapter.framework import ALL_DTYPES, COMPLEX_DTYPES
from gradcheck_adapter.run.passes import seed_python
from gradcheck_adapter.wire.channel import Json

# Each batch has this many samples of each dtype, over all of an op's entries.
BATCH = {torch.float64: 16, torch.complex128: 6, torch.float32: 4}
USUAL_ELEMENTS = 1500
MOST_ELEMENTS = 30000


class Sample(NamedTuple):
    arguments: dict[str, Any]
    marks: Json  # Attributes that say how to make the call.

    def tensors(self) -> list[Any]:
        return [leaf for leaf in _pytree.tree_leaves(self.arguments) if isinstance(leaf, torch.Tensor)]


def named(positional: Any, keywords: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A keyword that no spec can hold, such as a function, is left at its default."""
    arguments = {f"{prefix}arg{k}": value for k, value in enumerate(positional)}
    for name, value in keywords.items():
        with contextlib.suppress(TypeError):
            if not holds_tensor(value):
                attribute_of(value)
            arguments[prefix + name] = value
    return arguments


def holds_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or (isinstance(value, (list, tuple)) and any(map(holds_tensor, value)))


def attribute_of(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [attribute_of(item) for item in value]
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, slice) or value is ...:
        return {"slice": "..." if value is ... else [value.start, value.stop, value.step]}
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return {"torch": str(value).removeprefix("torch.")}
    if value is not None and not isinstance(value, (bool, int, float, str)):
        raise TypeError(f"no spec can hold {value!r}")
    return value


def spec_of(sample: Sample) -> Json:
    spec: Json = {"inputs": {}, "attrs": dict(sample.marks), "wrt": []}

    def add(name: str, value: Any) -> None:
        if not holds_tensor(value):
            spec["attrs"][name] = attribute_of(value)
        elif isinstance(value, torch.Tensor):
            dtype = str(value.dtype).removeprefix("torch.")
            if value.layout != torch.strided or dtype not in (*ALL_DTYPES, *COMPLEX_DTYPES):
                raise TypeError(f"no spec can hold a {value.layout} tensor of {dtype}")
            parts = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
            spec["inputs"][name] = {"shape": list(value.shape), "dtype": dtype, "data": parts.flatten().tolist()}
            spec["wrt"] += [name] if value.requires_grad else []
        else:
            for k, item in enumerate(value):
                add(f"{name}.{k}", item)

    for name, value in sample.arguments.items():
        add(name, value)
    return spec


def is_default(function: Any, owner: type) -> bool:
    return getattr(function, "__qualname__", "").startswith(owner.__name__ + ".")


def call_behind(entry: Any, function: Any, sample: Any) -> dict[str, Any] | None:
    """The arguments that the public function gets, where the table's own does no more than pass them on."""
    calls = []

    class Watcher(TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = op(*args, **(kwargs or {}))
            if op is function:
                calls.append((named(args, kwargs or {}), result))
            return result

    with contextlib.suppress(Exception), Watcher():
        result = entry.op(sample.input, *sample.args, **sample.kwargs)
        given = {id(leaf) for leaf in _pytree.tree_leaves((sample.input, sample.args, sample.kwargs))}
        arguments, returned = calls[0]
        if returned is result and all(id(tensor) in given for tensor in Sample(arguments, {}).tensors()):
            return arguments
    return None


def op_samples(entry: Any, function: Any, dtype: Any) -> Iterator[Sample]:
    if dtype not in entry.supported_backward_dtypes("cpu"):
        return
    is_wrapped = not is_default(entry.gradcheck_wrapper, next(c for c in type(entry).__mro__ if c.__name__ == "OpInfo"))
    for sample in entry.sample_inputs_func(entry, "cpu", dtype, True):
        arguments, picker = named([sample.input, *sample.args], sample.kwargs), sample.output_process_fn_grad
        if not is_default(picker, type(sample)):
            yield Sample(arguments, {"as_tested": entry.full_name, "results": picker.__name__})
        elif is_wrapped:
            yield Sample(arguments, {"as_tested": entry.full_name})
        elif entry.op is function or inspect.isdatadescriptor(function):
            yield Sample(arguments, {})
        else:
            direct = call_behind(entry, function, sample)
            yield Sample(direct, {}) if direct else Sample(arguments, {"as_tested": entry.full_name})


def layer_samples(entry: Any, dtype: Any) -> Iterator[Sample]:
    if dtype not in entry.dtypes:
        return
    for training in (True, False) if entry.train_and_eval_differ else (True,):
        for sample in entry.module_inputs_func(entry, device="cpu", dtype=dtype, requires_grad=True, training=training):
            made, given = sample.constructor_input, sample.forward_input
            if given is None:
                continue
            arguments = {**named(made.args, made.kwargs, "init."), **named(given.args, given.kwargs)}
            layer = entry.module_cls(*made.args, **made.kwargs)
            if any(map(torch.nn.parameter.is_lazy, layer.parameters())):
                layer.to(dtype)(*given.args, **given.kwargs)
            for name, parameter in layer.named_parameters():
                # Ones and zeros, as a normalisation starts with, would hide a missing factor.
                values = parameter.detach().to(dtype)
                arguments[f"parameters.{name}"] = (values + torch.randn_like(values) / 8).requires_grad_()
            yield Sample(arguments, {} if training else {"training": False})


def parameters_of(entry: Any) -> set[str]:
    """Their names, in any overload of the native op."""
    schemas = torch._C._jit_get_schemas_for_operator("aten::" + (entry.aten_name or entry.name).replace(".", "_"))
    return {argument.name for schema in schemas for argument in schema.arguments}


def until_error(samples: Iterator[Sample]) -> Iterator[Sample]:
    with contextlib.suppress(Exception):
        yield from samples


def batch_of(entries: list[Any], function: Any, seed: int) -> list[Json]:
    """Some samples of each dtype, in turn, with the large ones only where there are no others."""
    seed_python(seed)
    torch.default_generator.manual_seed(seed)
    chooser = random.Random(seed)

    def specs(entry: Any, dtype: Any) -> Iterator[Json]:
        is_layer = hasattr(entry, "module_cls")
        parameters = set() if is_layer else parameters_of(entry)
        samples = until_error(layer_samples(entry, dtype) if is_layer else op_samples(entry, function, dtype))
        sized = [(sum(x.numel() for x in sample.tensors()), sample) for sample in samples]
        chooser.shuffle(sized)
        limit = min(max([USUAL_ELEMENTS, *sorted(size for size, _ in sized)[:3]]), MOST_ELEMENTS)
        for sample in (sample for size, sample in sized if size <= limit):
            with contextlib.suppress(TypeError):
                spec = spec_of(sample)
                # An op that is told where in memory to read depends on the layout by its definition.
                if "storage_offset" in parameters:
                    spec["skip"] = ["layout", "vmap"]
                # Without this, an op that is given a matrix outside its domain returns what it had got to.
                if "check_errors" in parameters:
                    spec["attrs"]["check_errors"] = True
                yield from [spec] if spec["wrt"] else []

    def in_turn(lists: list[Any]) -> Iterator[Json]:
        return (spec for row in itertools.zip_longest(*lists) for spec in row if spec)

    by_dtype = [itertools.islice(in_turn([specs(entry, dtype) for entry in entries]), n) for dtype, n in BATCH.items()]
    return list(in_turn(by_dtype))
