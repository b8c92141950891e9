#pragma once

#include "checkers/diagnosis/entry_table.h"

namespace gradcheck {

/// Gives a finding about gradient values its plots. `exact` is the subject in the widest dtype at hand, and
/// `table`, if there is one, holds what the diagnosis has measured already. The first finding of a case also
/// gets the error of every other input.
void add_plots(Finding& finding, const Subject& subject, const Subject& exact, const EntryTable* table,
               bool is_first, std::uint64_t seed);

}  // namespace gradcheck
