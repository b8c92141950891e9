#include "ops/limits.h"

#include "ops/context.h"
#include "ops/error.h"

namespace gradcheck {
namespace {

constexpr Index no_budget = -1;
thread_local Index spent = no_budget;

}  // namespace

Index element_limit() { return run_context().element_limit; }
void set_element_limit(Index elements) { run_context().element_limit = elements; }

void charge_elements(const Shape& shape) {
  const Index limit = element_limit();
  double extent = 1;
  for (const Index size : shape) extent *= static_cast<double>(std::max<Index>(size, 1));
  if (extent + static_cast<double>(std::max<Index>(spent, 0)) > static_cast<double>(limit)) {
    reject(ErrorKind::limit_exceeded,
           "a tensor of shape {} takes the case over the limit of {} elements (inputs, outputs and "
           "intermediates); --max-elements raises it",
           shape, limit);
  }
  if (spent != no_budget) spent += shape.size();
}

ElementBudget::ElementBudget() : outer_(spent) { spent = 0; }
ElementBudget::~ElementBudget() { spent = outer_; }

}  // namespace gradcheck
