#include "checkers/values/differences/foresight.h"

namespace gradcheck {

bool Foresight::pays() const {
  const Subject& subject = differencer_.subject;
  return subject.precision() == DType::float64 && !subject.info().is_reference &&
         subject.size() <= model::elements_of_a_plan / 2 &&
         subject.session().time_for(1, 0) <= Seconds(model::quick_call_seconds);
}

void Foresight::expect(const std::vector<Direction>& directions) {
  const Subject& subject = differencer_.subject;
  if (subject.size() * subject.places() <= chunk_elements) return batches_.push_back({directions});
  for (const Direction& direction : directions) batches_.push_back({{direction}});
}

void Foresight::start(Batch& batch) const {
  if (!batch.later && batch.slopes.empty()) batch.later = differencer_.start_glance(batch.directions);
}

Slopes Foresight::glance(const Direction& direction) {
  const auto found = std::ranges::find_if(
      batches_, [&](const Batch& batch) { return std::ranges::count(batch.directions, direction) > 0; });
  if (found == batches_.end()) return differencer_.glance(direction);
  batches_.erase(batches_.begin(), found);
  Batch& batch = batches_.front();
  start(batch);
  if (batches_.size() > 1) start(batches_[1]);
  if (batch.later) batch.slopes = std::exchange(batch.later, {})();
  return batch.slopes[std::ranges::find(batch.directions, direction) - batch.directions.begin()];
}

}  // namespace gradcheck
