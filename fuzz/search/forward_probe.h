#pragma once

#include <functional>

#include "checkers/case/case.h"

namespace gradcheck {

enum class Response {
  runs,
  refuses,
  breaks  ///< It crashed, hung, or left an output unwritten.
};

/// What the forward pass does with a case.
using ForwardProbe = std::function<Response(const Case&)>;

}  // namespace gradcheck
