"""Gathers, scatters and slices. An index out of range is undefined in MLX, so none is drawn."""

import calls
import mlx.core as mx


def _assigned(x: mx.array, index: object, update: mx.array) -> mx.array:
    x = mx.array(x)
    x[index] = update
    return x


GRADCHECK_OPS = {
    **calls.plain("mlx.core", "take take_along_axis put_along_axis slice slice_update"),
    "mlx.core.array.__getitem__": lambda x, index, **arrays: x[calls.index_of(index, arrays)],
    "mlx.core.array.__setitem__": lambda x, y, index, **arrays: _assigned(x, calls.index_of(index, arrays), y),
    "mlx.core.array.at.add": lambda x, y, index, **arrays: x.at[calls.index_of(index, arrays)].add(y),
    "mlx.core.array.at.subtract": lambda x, y, index, **arrays: x.at[calls.index_of(index, arrays)].subtract(y),
    "mlx.core.array.at.multiply": lambda x, y, index, **arrays: x.at[calls.index_of(index, arrays)].multiply(y),
    "mlx.core.array.at.maximum": lambda x, y, index, **arrays: x.at[calls.index_of(index, arrays)].maximum(y),
    "mlx.core.array.at.minimum": lambda x, y, index, **arrays: x.at[calls.index_of(index, arrays)].minimum(y),
}
