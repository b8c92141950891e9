#include "checkers/step/transcript.h"

#include <cmath>

#include "checkers/case/option_table.h"
#include "checkers/error_model.h"

namespace gradcheck::step {
namespace {

double number_at(const Json& json, std::string_view key) { return json.at(key).number(key); }
bool flag_at(const Json& json, std::string_view key) { return json.at(key).flag(key); }

double mean_at(const Json::Array& by_rank, std::string_view key) {
  double sum = 0;
  for (const Json& rank : by_rank) sum += number_at(rank, key);
  return sum / by_rank.size();
}

/// Empty if the ranks' lists differ in length.
std::vector<double> means_at(const Json::Array& by_rank, std::string_view key) {
  std::vector<double> means(by_rank[0].at(key).array(key).size());
  for (const Json& rank : by_rank) {
    const Json::Array& values = rank.at(key).array(key);
    if (values.size() != means.size()) return {};
    for (std::size_t k = 0; k < means.size(); ++k) means[k] += values[k].number(key) / by_rank.size();
  }
  return means;
}

Sums read_sums(const Json& json, int rank) {
  Sums sums{.rank = rank,
            .is_absent = flag_at(json, "is_absent"),
            .norm = number_at(json, "norm"),
            .largest = number_at(json, "largest"),
            .error = number_at(json, "error"),
            .blur = number_at(json, "blur"),
            .is_plain_zero = flag_at(json, "is_plain_zero")};
  for (const Json& item : json.at("index").array("index")) sums.index.push_back(item.integer("index"));
  for (std::size_t k = 0; k < direction_names.size(); ++k)
    sums.dots[k] = number_at(json.at("dots"), direction_names[k]);
  return sums;
}

std::string_view name_of(Direction direction) { return direction_names[static_cast<std::size_t>(direction)]; }

/// `again` is the loss of a second run, in the same dtype.
void require_repeatable(const Json::Array& by_rank, DType precision, int ranks) {
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    const double first = number_at(by_rank[rank], "loss");
    const double second = number_at(by_rank[rank], "again");
    const double roundings = precision > DType::float32 ? model::loss_roundings : model::repeat_roundings;
    if (!(std::abs(first - second) > roundings * epsilon(precision) * std::abs(first))) continue;
    throw InputError(
        fmt::format("{}the loss was {} and then {}, from the same parameters and random state; the step must "
                    "not read a new "
                    "batch, or count its calls, so take the batch outside it",
                    ranks > 0 ? fmt::format("on rank {} ", rank) : "", first, second));
  }
}

}  // namespace

Transcript::Transcript(const Json& given) : answers_(given.at("answers").array("answers")) {
  const Json::Array& by_rank = given.at("plain").array("plain");
  if (by_rank.empty()) given.fail("plain", "there is no rank");
  ranks = flag_at(given, "is_distributed") ? static_cast<int>(by_rank.size()) : 0;
  is_wide = flag_at(given, "is_wide");
  Case options;
  for (const std::string_view name : {"tolerance", "accuracy"}) {
    if (const Json* const value = given.given(name)) option_named(name).key->read(*value, name, options);
  }
  tolerance = std::max(options.tolerance, gradcheck::model::accuracy_margin * options.accuracy);
  for (const Json& rank : by_rank) {
    precision =
        less_precise(precision, parse_dtype(rank.at("precision").text("precision")).value_or(DType::float64));
    returns_a_number = returns_a_number || flag_at(rank, "returns_a_number");
    has_overflowed_scale = has_overflowed_scale || flag_at(rank, "has_overflowed_scale");
    backward_calls =
        std::max(backward_calls, static_cast<int>(rank.at("backward_calls").integer("backward_calls")));
  }
  require_repeatable(by_rank, precision, ranks);
  plain_roots = mean_at(by_rank, "roots");
  read_parts(by_rank);
}

/// The shards of a parameter end up side by side.
void Transcript::read_parts(const Json::Array& by_rank) {
  std::map<std::string, std::size_t> order;
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    for (const auto& [key, json] : by_rank[rank].at("parts").object("parts")) {
      const auto [place, is_new] = part_of_key_.try_emplace(key, parts.size());
      if (is_new)
        parts.push_back(
            {key, json.at("name").text("name"), {}, number_at(json, "size"), number_at(json, "unit")});
      Part& part = parts[place->second];
      part.ranks.push_back(static_cast<int>(rank));
      part.is_in_optimizer = part.is_in_optimizer && flag_at(json, "is_in_optimizer");
      order.try_emplace(part.name, order.size());
    }
  }
  std::ranges::stable_sort(parts, {}, [&](const Part& part) { return order[part.name]; });
  for (std::size_t part = 0; part < parts.size(); ++part) part_of_key_[parts[part].key] = part;
}

/// A request that was made before at the same point is not made again.
const Json::Array& Transcript::answer_to(JsonOut request) {
  const std::size_t place =
      asked_.try_emplace(fmt::format("{} {}", shifts_, dump_compact(request)), asked_.size()).first->second;
  if (place >= answers_.size()) throw Unanswered{std::move(request)};
  const Json::Array& by_rank = answers_[place].array("answers");
  if (by_rank.empty()) answers_[place].fail("answers", "there is no rank");
  return by_rank;
}

JsonOut Transcript::write(const std::vector<Move>& moves) const {
  JsonOut lengths = JsonOut::array();
  for (const Move& move : moves) lengths.push_back({parts[move.part].key, move.length});
  return lengths;
}

Survey Transcript::survey(const std::vector<Move>& shift) {
  shifts_ += shift.empty() ? 0 : 1;
  const Json::Array& by_rank = answer_to({{"request", "survey"}, {"shift", write(shift)}});
  if (is_wide) require_repeatable(by_rank, DType::float32, ranks);
  Survey result{mean_at(by_rank, "loss"), mean_at(by_rank, "loss_blur"), mean_at(by_rank, "roots"), {}};
  result.copies.resize(parts.size());
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    for (const auto& [key, json] : by_rank[rank].at("parts").object("parts"))
      result.copies[part_of_key_.at(key)].push_back(read_sums(json, static_cast<int>(rank)));
  }
  if (std::ranges::any_of(result.copies, &std::vector<Sums>::empty))
    by_rank[0].fail("parts", "one is missing");
  return result;
}

Disturbance Transcript::disturb(int round) {
  const Json::Array& by_rank = answer_to({{"request", "disturb"}, {"round", round}});
  Disturbance result{mean_at(by_rank, "roots"), std::vector<double>(parts.size())};
  for (const Json& rank : by_rank) {
    for (const auto& [key, change] : rank.at("changes").object("changes")) {
      double& largest = result.changes[part_of_key_.at(key)];
      largest = std::max(largest, change.number(key));
    }
  }
  return result;
}

Sides Transcript::losses(Direction direction, const std::vector<Move>& moves, bool has_no_gradient) {
  const Json::Array& by_rank = answer_to({{"request", "losses"},
                                          {"direction", name_of(direction)},
                                          {"moves", write(moves)},
                                          {"has_no_gradient", has_no_gradient}});
  return {{mean_at(by_rank, "ahead")}, {mean_at(by_rank, "behind")}};
}

Sides Transcript::roots(Direction direction, const std::vector<Move>& moves) {
  const Json::Array& by_rank =
      answer_to({{"request", "roots"}, {"direction", name_of(direction)}, {"moves", write(moves)}});
  return {means_at(by_rank, "ahead"), means_at(by_rank, "behind")};
}

JsonOut Transcript::write(const Slope& witness) const {
  return {{"direction", static_cast<int>(witness.line.direction)},
          {"moves", write(witness.line.moves)},
          {"claimed", witness.claimed},
          {"truth", witness.truth},
          {"bound", witness.bound}};
}

Slope Transcript::read_witness(const Json& json) const {
  const auto direction = static_cast<std::size_t>(json.at("direction").integer("direction"));
  Slope witness{{static_cast<Direction>(direction % direction_names.size())},
                number_at(json, "claimed"),
                number_at(json, "truth"),
                number_at(json, "bound")};
  for (const Json& move : json.at("moves").array("moves")) {
    const Json::Array& pair = move.array("moves");
    witness.line.moves.push_back({part_of_key_.at(pair.at(0).text("moves")), pair.at(1).number("moves")});
  }
  return witness;
}

}  // namespace gradcheck::step
