#pragma once

#include <map>

#include "checkers/io/json.h"
#include "checkers/io/json_writer.h"
#include "checkers/step/lines.h"

namespace gradcheck::step {

/// Thrown for the first request that has no answer yet.
struct Unanswered {
  JsonOut request;
};

/// A step that another process runs. The check is a function of the answers alone, so it starts anew for
/// each of them, and the engine keeps nothing while a step runs, however long that takes.
/// `plain` and each answer have one member for each rank.
class Transcript : public Step {
 public:
  explicit Transcript(const Json& given);

  Survey survey(const std::vector<Move>& shift) override;
  Disturbance disturb(int round) override;
  Sides losses(Direction direction, const std::vector<Move>& moves, bool has_no_gradient) override;
  Sides roots(Direction direction, const std::vector<Move>& moves) override;

  [[nodiscard]] JsonOut write(const Slope& witness) const;
  [[nodiscard]] Slope read_witness(const Json& json) const;

 private:
  const Json::Array& answer_to(JsonOut request);
  [[nodiscard]] JsonOut write(const std::vector<Move>& moves) const;
  void read_parts(const Json::Array& by_rank);

  Json::Array answers_;
  std::map<std::string, std::size_t> asked_;
  std::map<std::string, std::size_t> part_of_key_;
  int shifts_ = 0;
};

}  // namespace gradcheck::step
