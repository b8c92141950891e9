#pragma once

#include "checkers/session.h"

namespace gradcheck {

/// Checks a case that expects an error. A target is held to what it documents for a bad index; where
/// it promises nothing, it must not silently read or write another element.
Assessment check_rejection(Session& session, const Case& checked);

}  // namespace gradcheck
