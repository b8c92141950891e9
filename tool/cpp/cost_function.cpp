// A Ceres cost function: one call for residuals and Jacobians, any of which may not be asked for.
#include <fmt/ranges.h>

#include <bit>
#include <cmath>

#include "checkers/error_model.h"
#include "tool/cpp/judge.h"
#include "tool/cpp/rehearsal.h"
#include "tool/cpp/scales.h"

namespace gradcheck::inline cpp::detail {
namespace {

/// Room for a result. It starts as a NaN that no computation makes, which `+=` keeps, and more of that
/// follows its end.
class MarkedBuffer {
 public:
  explicit MarkedBuffer(Index size) : size_(size), values_(2 * size + 16, std::bit_cast<double>(mark)) {}

  double* data() { return values_.data(); }
  [[nodiscard]] std::span<const double> values() const { return std::span(values_).first(size_); }
  [[nodiscard]] std::vector<Index> unwritten() const {
    std::vector<Index> places;
    for (Index k = 0; k < size_; ++k) {
      if (is_mark(values_[k])) places.push_back(k);
    }
    return places;
  }
  [[nodiscard]] bool is_overrun() const {
    return !std::all_of(values_.begin() + size_, values_.end(), [](double v) { return is_mark(v); });
  }

 private:
  static constexpr std::uint64_t mark = 0x7ff8'6772'6164'0000;
  static bool is_mark(double value) { return std::bit_cast<std::uint64_t>(value) == mark; }

  Index size_;
  std::vector<double> values_;
};

/// The blocks whose Jacobians are asked for. Empty stands for a null `jacobians`.
using Asked = std::vector<bool>;

class CostCallee : public Callee {
 public:
  CostCallee(const CostProblem& problem, const Options& options)
      : problem_(problem),
        all_(problem.blocks.size(), true),
        tries_subsets_(std::ranges::count(options.skip, "unasked") == 0) {
    if (!problem.misuse.empty()) throw Misuse(problem.misuse);
    name = "the cost function";
    for (const CostProblem::Parameters& given : problem.blocks) add_block(given);
    describe_inputs(options, blocks.size());
  }

  void start() override {
    if (tries_subsets_) rehearse_calls();
    y.resize(problem_.residuals);
    y_shape = {rows()};
    y = values(x);
  }

  std::vector<double> values(std::span<const double> at) override { return *evaluate(at, {}).values; }
  Linearisation linearise(std::span<const double> at) override { return evaluate(at, all_); }

  Assessment check_other_calls(const Linearisation& claimed, const Scales& scales) override {
    for (const Asked& asked : tries_subsets_ ? subsets() : std::vector<Asked>()) {
      // A call elsewhere spoils whatever the function has kept from the last one here.
      linearise_near(scales.nearby(*this, 0));
      try {
        if (std::optional<Finding> finding = compare(evaluate(x, asked), claimed, asked, scales))
          throw Refusal{*finding};
      } catch (Refusal& refusal) {
        refusal.finding.blame(
            Mistake::circumstance,
            fmt::format("it is right only if every Jacobian is asked for, and wrong when {}",
                        describe_call(asked)));
        return Assessment::of(refusal.finding);
      }
    }
    return {};
  }

  std::string remark_on(const Block& block) override {
    if (!block.is_tangent) return {};
    return fmt::format(
        "the columns are those of the tangent space: the Jacobian of {} times the manifold's PlusJacobian, "
        "either of which may be at fault",
        block.name);
  }

 private:
  void add_block(const CostProblem::Parameters& given) {
    const auto position = std::ssize(blocks);
    if (given.values == nullptr) throw Misuse(fmt::format("parameter block {} is null or empty", position));
    if (given.given_size && std::cmp_not_equal(*given.given_size, given.size))
      throw Misuse(fmt::format("parameter block {} has {} values, but the cost function takes {}", position,
                               *given.given_size, given.size));
    if (given.plus && given.ambient_size != given.size)
      throw Misuse(fmt::format("parameter block {} has {} values, but its manifold's ambient size is {}",
                               position, given.size, given.ambient_size));
    point.emplace_back(given.values, given.values + given.size);
    blocks.push_back({.name = fmt::format("block{}", position),
                      .position = position,
                      .shape = {given.plus ? given.tangent_size : given.size},
                      .offset = columns(),
                      .is_tangent = static_cast<bool>(given.plus)});
    const std::vector<double> start = given.plus ? tangent_origin(blocks.back()) : point.back();
    x.insert(x.end(), start.begin(), start.end());
  }

  /// A tangent coordinate that moves one parameter alone starts at that one's value, so that steps follow its
  /// size. The others start at 0.
  [[nodiscard]] std::vector<double> tangent_origin(const Block& block) const {
    const std::vector<double>& given = point[block.position];
    std::vector<double> origin(block.size());
    std::vector<double> lift;
    try {
      lift = lift_at(block, given);
    } catch (const Refusal& refusal) {
      throw Misuse(refusal.finding.message);
    }
    for (Index j = 0; j < block.size(); ++j) {
      int moved = 0;
      for (Index i = 0; i < std::ssize(given); ++i) {
        if (lift[i * block.size() + j] == 0) continue;
        origin[j] = ++moved == 1 && lift[i * block.size() + j] == 1 ? given[i] : 0;
      }
    }
    return origin;
  }

  [[nodiscard]] std::vector<double> lift_at(const Block& block, const std::vector<double>& parameters) const {
    std::vector<double> lift(parameters.size() * block.size());
    call_or_refuse(FindingKind::gradient_throws, "a manifold's PlusJacobian", [&] {
      return lift.empty() || problem_.blocks[block.position].plus_jacobian(parameters.data(), lift.data());
    });
    return lift;
  }

  [[nodiscard]] std::vector<std::vector<double>> parameters_at(std::span<const double> at) const {
    std::vector<std::vector<double>> parameters = point;
    for (const Block& block : blocks) {
      std::vector<double> own(at.begin() + block.offset, at.begin() + block.end());
      if (!block.is_tangent) {
        parameters[block.position] = std::move(own);
        continue;
      }
      for (Index j = 0; j < block.size(); ++j) own[j] -= x[block.offset + j];
      // Even at 0, since a Plus that normalises would otherwise put a jump there.
      call_or_refuse(FindingKind::forward_throws, "a manifold's Plus", [&] {
        return own.empty() || problem_.blocks[block.position].plus(point[block.position].data(), own.data(),
                                                                   parameters[block.position].data());
      });
    }
    return parameters;
  }

  Linearisation evaluate(std::span<const double> at, const Asked& asked) {
    const std::vector<std::vector<double>> parameters = parameters_at(at);
    std::vector<const double*> pointers;
    pointers.reserve(parameters.size());
    for (const std::vector<double>& values : parameters) pointers.push_back(values.data());
    const Index count = problem_.residuals;
    MarkedBuffer residuals(count);
    std::vector<MarkedBuffer> buffers;
    std::vector<double*> jacobians;
    for (std::size_t k = 0; k < asked.size(); ++k) {
      double* const buffer = buffers.emplace_back(count * std::ssize(parameters[k])).data();
      jacobians.push_back(asked[k] ? buffer : nullptr);
    }
    const std::string_view call = asked.empty() ? "Evaluate" : "Evaluate, asked for Jacobians,";
    call_or_refuse(asked.empty() ? FindingKind::forward_throws : FindingKind::gradient_throws, call, [&] {
      return problem_.evaluate(pointers.data(), residuals.data(), asked.empty() ? nullptr : jacobians.data());
    });
    if (residuals.is_overrun())
      throw Refusal{{.kind = FindingKind::wrong_forward,
                     .message = fmt::format("{} writes more than its {} residuals", call, count)}};
    if (const std::vector<Index> places = residuals.unwritten(); !places.empty())
      throw Refusal{
          {.kind = FindingKind::wrong_forward,
           .message = fmt::format("{} leaves residual {} of {} unwritten", call, places[0], count)}};

    Linearisation result{{}, std::vector(residuals.values().begin(), residuals.values().end())};
    for (std::size_t k = 0; k < asked.size(); ++k) {
      if (asked[k] && blocks[k].is_wanted) read_block(blocks[k], buffers[k], parameters[k], result.partials);
    }
    return result;
  }

  void read_block(const Block& block, const MarkedBuffer& buffer, const std::vector<double>& parameters,
                  std::vector<Partial>& partials) const {
    const Index count = problem_.residuals;
    const Index width = std::ssize(parameters);
    if (buffer.is_overrun())
      throw Refusal{{.kind = FindingKind::wrong_shape,
                     .message = fmt::format(
                         "Evaluate writes past the end of jacobians[{}], which has {} rows and {} columns",
                         block.position, count, width),
                     .input = block.name}};
    if (const std::vector<Index> places = buffer.unwritten(); !places.empty()) {
      Finding finding{.kind = FindingKind::missing_gradient, .input = block.name};
      finding.message =
          std::ssize(places) == count * width
              ? fmt::format("jacobians[{}] is left unwritten", block.position)
              : fmt::format(
                    "{} of the {} entries of jacobians[{}] are left unwritten, the first at row {}, column "
                    "{}",
                    places.size(), count * width, block.position, places[0] / width, places[0] % width);
      finding.add_advice("Ceres does not clear it, so write zeros too");
      if (block.size() < width && places[0] == count * block.size())
        finding.blame(
            Mistake::confined,
            fmt::format(
                "it is written with the tangent space's {} columns, but Ceres takes the ambient space's {}",
                block.size(), width));
      throw Refusal{std::move(finding)};
    }
    const std::vector<double> lift = block.is_tangent ? lift_at(block, parameters) : std::vector<double>();
    for (Index row = 0; row < count; ++row) {
      const std::span<const double> ambient = buffer.values().subspan(row * width, width);
      for (Index j = 0; j < block.size(); ++j) {
        double value = block.is_tangent ? 0 : ambient[j];
        for (Index i = 0; i < width && block.is_tangent; ++i)
          value += ambient[i] * lift[i * block.size() + j];
        if (value != 0) partials.push_back({row, block.offset + j, value});
      }
    }
  }

  /// Ceres asks for no Jacobian of a constant block: each block alone, and all but each.
  [[nodiscard]] std::vector<Asked> subsets() const {
    const auto count = static_cast<int>(blocks.size());
    std::vector<Asked> list;
    for (int k = 0; count > 1 && k < std::min(count, model::lone_inputs); ++k) {
      list.emplace_back(count, false)[k] = true;
      if (count > 2) list.emplace_back(count, true)[k] = false;
    }
    return list;
  }

  [[nodiscard]] static std::string describe_call(const Asked& asked) {
    std::vector<std::string> nulls;
    for (std::size_t k = 0; k < asked.size(); ++k) {
      if (!asked[k]) nulls.push_back(fmt::format("jacobians[{}]", k));
    }
    if (asked.empty()) nulls.emplace_back("jacobians");
    return fmt::format("{} {} null", fmt::join(nulls, " and "), nulls.size() == 1 ? "is" : "are");
  }

  /// A function that writes through a null pointer would take the caller's process with it.
  void rehearse_calls() {
    std::vector<Asked> calls = subsets();
    calls.insert(calls.begin(), {all_, Asked()});
    const std::optional<Death> death =
        rehearse(static_cast<int>(calls.size()), [&](int k) { evaluate(x, calls[k]); });
    // If the first call dies too, the function may merely not work in a copy.
    if (!death || death->step == 0) return;
    Finding finding{
        .kind = FindingKind::crash,
        .message = fmt::format("Evaluate dies when {}: {}", describe_call(calls[death->step]), death->cause)};
    finding.blame(Mistake::circumstance,
                  "Ceres passes null for a Jacobian that it does not need, such as a constant block's");
    throw Refusal{std::move(finding)};
  }

  [[nodiscard]] std::optional<Finding> compare(const Linearisation& got, const Linearisation& claimed,
                                               const Asked& asked, const Scales& scales) const {
    if (std::optional<Finding> changed = find_changed_value(*this, got, scales)) return changed;
    std::map<std::pair<Index, Index>, std::pair<double, double>> entries;
    for (const Partial& partial : got.partials) entries[{partial.column, partial.row}].first = partial.value;
    for (const Partial& partial : claimed.partials)
      entries[{partial.column, partial.row}].second = partial.value;
    auto block = blocks.begin();
    for (const auto& [place, values] : entries) {
      const auto [column, row] = place;
      while (column >= block->end()) ++block;
      const double bound =
          model::rerun_share(DType::float64) * std::abs(values.second) + scales.rounding(row, column);
      if (!asked[block->position] || std::abs(values.first - values.second) <= bound) continue;
      return Finding{.input = block->name,
                     .entry = Mismatch{{row, column - block->offset}, values.first, values.second, bound}};
    }
    return std::nullopt;
  }

  const CostProblem& problem_;
  Asked all_;
  bool tries_subsets_;
};

}  // namespace

Result solve(const CostProblem& problem, const Options& options) {
  return judge([&] { return std::make_unique<CostCallee>(problem, options); }, options);
}

}  // namespace gradcheck::inline cpp::detail
