#pragma once

#include "checkers/case/case.h"

// Runs cases on the op library. All of it throws OpError when an op refuses.
namespace gradcheck {

Tensors arguments_of(const Node& node, const Tensors& slots);

/// Runs a catalogue node. Its outputs are returned, and appended to `slots` if they are named.
Tensors run_node(const Node& node, Tensors& slots, IndexMode mode = IndexMode::raise);

/// The outputs of the last node. Tracked inputs give tracked outputs.
Tensors run_reference(const Case& checked, const Tensors& inputs, IndexMode mode = IndexMode::raise);

/// The value rule of each input, from the first catalogue node that reads it directly.
ValueRules input_rules(const Case& checked);

}  // namespace gradcheck
