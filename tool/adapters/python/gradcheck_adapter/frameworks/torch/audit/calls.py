"""How an op or a module of PyTorch's tables is called with a spec's inputs and attributes. `arg0`, `arg1` and so on
go by position, and `arg0.1` is a member of a list. Repro scripts contain the source of these functions."""

from __future__ import annotations

from typing import Any

import torch

from gradcheck_adapter.framework import Function
from gradcheck_adapter.run.passes import nested

Arguments = tuple[list[Any], dict[str, Any]]
LAYERS: dict[Any, Any] = {}


def native_value(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(map(native_value, value))
    if not isinstance(value, dict):
        return value
    if "complex" in value:
        return complex(*value["complex"])
    if "slice" in value:
        return slice(*value["slice"]) if value["slice"] != "..." else ...
    constant = vars(torch).get(value.get("torch"))
    if not isinstance(constant, (torch.dtype, torch.layout, torch.memory_format)):
        raise TypeError(f"{value} is no complex number, slice, dtype, layout or memory format")
    return constant


def arranged(given: dict[str, Any], prefix: str = "") -> Arguments:
    own = {name[len(prefix) :]: value for name, value in given.items() if name.startswith(prefix)}
    keywords = {name: native_value(value) for name, value in nested(own).items()}
    positional: list[Any] = []
    while f"arg{len(positional)}" in keywords:
        positional.append(keywords.pop(f"arg{len(positional)}"))
    return positional, keywords


def call_function(function: Function, given: dict[str, Any]) -> Any:
    positional, keywords = arranged(given)
    return function(*positional, **keywords)


def call_as_tested(entry: Any, results: Function, given: dict[str, Any]) -> Any:
    """Through the wrappers of torch's own tests, which keep to what the op is documented to mean."""
    positional, keywords = arranged(given)
    result = entry.gradcheck_wrapper(entry.op, *positional, **keywords)
    # By default, the elements that a sparse tensor does not store are documented to get no gradient.
    return result.to_dense(masked_grad=False) if getattr(result, "is_sparse", False) else results(result)


def call_layer(kind: Any, given: dict[str, Any]) -> Any:
    """`init.` marks the arguments of the constructor, and `parameters.` the module's parameters."""
    rest = {name: value for name, value in given.items() if not name.startswith(("init.", "parameters."))}
    settings = [(name, value) for name, value in given.items() if name.startswith("init.")]
    holds_tensors = any(isinstance(value, torch.Tensor) for _, value in settings)
    key = None if holds_tensors else (kind, repr(settings))
    if key is None or key not in LAYERS:
        positional, keywords = arranged(given, "init.")
        # It draws its first parameters, which vmap would refuse.
        with torch.random.fork_rng([]), torch._C._DisableFuncTorch():
            LAYERS[key] = kind(*positional, **keywords)
    layer = LAYERS[key].train(rest.pop("training", True))
    like = next(x for x in given.values() if isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()))
    state = {
        name: buffer.to(like.device, like.real.dtype if buffer.is_floating_point() else buffer.dtype, copy=True)
        for name, buffer in layer.named_buffers()
        if not holds_tensors
    }
    for name, own in layer.named_parameters():
        state[name] = given[f"parameters.{name}"]
        if not torch.nn.parameter.is_lazy(own) and state[name].shape != own.shape:
            raise ValueError(f"parameters.{name} must have the shape {list(own.shape)}")
    positional, keywords = arranged(rest)
    return torch.func.functional_call(layer, state, tuple(positional), keywords)


def read_tables() -> tuple[list[Any], list[Any]]:
    import sys
    from unittest import TestCase, mock

    # torch.testing._internal imports this, but the tables need nothing of it.
    sys.modules.setdefault("expecttest", mock.Mock(TestCase=TestCase))
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    return list(op_db), list(module_db)


def results_of(entry: Any, name: Any) -> Function:
    """The function of that name by which the table's samples pick the results that have a gradient."""
    if name is None:
        return lambda results: results
    with torch.random.fork_rng([]):
        for sample in entry.sample_inputs_func(entry, "cpu", torch.float64, True):
            picker: Function = sample.output_process_fn_grad
            if getattr(picker, "__name__", None) == name:
                return picker
    raise ValueError(f"the samples of {entry.full_name} have no results {name!r}")
