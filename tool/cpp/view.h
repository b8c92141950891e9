#pragma once

#include "tool/cpp/scales.h"

namespace gradcheck::inline cpp::detail {

/// Some inputs and outputs of a callee, in chosen units, as the engine's target. All else stays fixed.
class View : public Target {
 public:
  struct Input {
    const Block* block;
    std::vector<Index> columns;  ///< The callee's, for each element.
    Shape shape;
  };

  /// All that is wanted, in its own shapes and units. `known` is the Jacobian at the callee's own point, if
  /// every call gives the same.
  View(Callee& callee, const Options& options, const Linearisation* known);
  /// The same, flat and in these units, but for the columns that are judged apart.
  View(Callee& callee, const Options& options, const Linearisation* known, const Scales& scales);
  /// A few entries of one column.
  View(Callee& callee, const Options& options, const Linearisation* known, const Scales& scales,
       const Scales::Look& look);

  const TargetInfo& info() override { return info_; }
  Loaded load(const Case& loaded) override;
  std::vector<Answer> run(const Request& request) override;

  [[nodiscard]] Case make_case() const;
  /// What turns one of the engine's slopes into the callee's.
  [[nodiscard]] double factor(Index row, Index column) const { return row_units_[row] / units_[column]; }
  /// The engine numbers an element, as in `x[0]`, among those that it is shown.
  [[nodiscard]] std::string with_callees_indices(std::string text) const;

  std::vector<Input> inputs;
  std::vector<Index> rows;

 private:
  void use_units(const Scales& scales);
  [[nodiscard]] bool is_shifted(const Block& block, Index column) const;
  [[nodiscard]] std::vector<double> callee_point(const Point& point) const;
  [[nodiscard]] std::optional<std::vector<double>> outputs_at(const std::vector<double>& at);
  [[nodiscard]] std::vector<double> pull_back(const std::vector<double>& at, const std::vector<double>& dy);
  void answer(const Request& request, const Query& query, Answer& answer);

  Callee& callee_;
  const Options& options_;
  const Linearisation* known_;
  TargetInfo info_;
  Shape output_shape_;
  std::vector<double> units_;
  std::vector<double> row_units_;
  bool is_scaled_ = false;
  const Case* loaded_ = nullptr;
  const Options::Plain* counterpart_ = nullptr;  ///< If that is what is loaded.
};

}  // namespace gradcheck::inline cpp::detail
