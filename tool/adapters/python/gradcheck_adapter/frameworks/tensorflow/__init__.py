"""TensorFlow."""

from __future__ import annotations

from typing import Any

from gradcheck_adapter.outline import Members, Outline


def tensorflow_members(value: Any) -> Members | None:
    import sys

    tf = sys.modules.get("tensorflow")
    if not tf or isinstance(value, type) or not hasattr(value, "_type_spec"):  # As an extension type has.
        return None
    parts = tf.nest.flatten(value, expand_composites=True)
    if any(part is value for part in parts):
        return None
    return list(enumerate(parts)), lambda items: tf.nest.pack_sequence_as(value, items, expand_composites=True)


class TensorFlow(Outline):
    name = pip_package = "tensorflow"
    packages = ("tensorflow", "keras", "tf")
    oldest = "2.16"
    has_watch = has_places = True
    namespaces = "tf tf.image tf.linalg tf.math tf.math.special tf.nn tf.ragged tf.signal tf.sparse"
    members_of = staticmethod(tensorflow_members)


OUTLINE = TensorFlow()
