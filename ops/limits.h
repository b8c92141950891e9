#pragma once

#include "ops/shape.h"

namespace gradcheck {

constexpr Index default_element_limit = 100'000'000;

Index element_limit();
void set_element_limit(Index elements);

/// Throws OpError if a tensor of this shape would pass the limit. An empty axis counts as 1,
/// because loops over the other axes still take time.
void charge_elements(const Shape& shape);

/// While one lives, all tensors that its thread makes count against the limit together.
class ElementBudget {
 public:
  ElementBudget();
  ~ElementBudget();
  ElementBudget(const ElementBudget&) = delete;
  ElementBudget& operator=(const ElementBudget&) = delete;

 private:
  Index outer_;
};

}  // namespace gradcheck
