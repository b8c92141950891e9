#pragma once

#include "checkers/case/case.h"
#include "ops/draw.h"

namespace gradcheck {

/// Gives some inputs values that kernels treat apart, or forget: exact zeros and ones, ties, a masked row,
/// the identity, repeated singular values, and the points at which exp overflows. Ranges, domains and a
/// family's fixed data are respected. The kinds come round by `turn`. False if it changed nothing.
bool plant_special_values(Case& changed, std::uint64_t turn, Draw& draw);

}  // namespace gradcheck
