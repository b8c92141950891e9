"""The callables given as `reference=` and `surrogate=`, as ops beside the one under test."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gradcheck_adapter.framework import Function
from gradcheck_adapter.run.arguments import Arguments
from gradcheck_adapter.run.owned import Owned
from gradcheck_adapter.run.program import UserOp

if TYPE_CHECKING:
    from ._live import Live

KEYS = ("reference", "surrogate")


def adopt_names(own: Owned, theirs: Owned) -> None:
    """Gives a counterpart's parameters the names of the op's: one that is the same tensor, or else has that name."""
    shared = {id(theirs.original(name)): name for name in theirs.parameters}
    names = {name: shared.get(id(own.original(name))) for name in own.parameters}
    own.parameters = {
        **{name: own.parameters[name] for name, same in names.items() if not same and name in theirs.parameters},
        **{same: own.parameters[name] for name, same in names.items() if same},
    }


def counterpart_op(key: str, function: Function, call: Live) -> UserOp:
    """It is called with the op's arguments."""
    arguments, tensors, owned = call.arguments, call.tensors, call.owned
    others = {name: leaf for name, leaf in arguments.leaves.items() if name not in tensors}
    own: Owned = (call.framework.owned or Owned)({"": function, **others}, list(arguments.leaves))
    adopt_names(own, owned)
    tree = Arguments(function, (), {})  # In JAX, a module's parameters are its leaves.
    wanted = (owned.parameters.keys() | tensors.keys()) - arguments.given
    if missing := sorted(wanted - own.parameters.keys() - tree.leaves.keys()):
        raise TypeError(
            f"{key}: it must use the function's parameters, or have its own of the same names, "
            f"but lacks {', '.join(missing)}"
        )

    def forward(**inputs: Any) -> Any:
        values = {name: tensor for name, tensor in inputs.items() if name not in call.attributes}
        return arguments.call(values, tree._function(values))

    return UserOp(forward, owned=own, dress=call.framework.as_made(tensors))
