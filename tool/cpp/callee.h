#pragma once

#include "checkers/outcome.h"
#include "gradcheck/detail/problem.hpp"

namespace gradcheck::inline cpp::detail {

/// One float input: a stretch of the callee's `x`, and so of the Jacobian's columns.
struct Block {
  std::string name = {};
  std::ptrdiff_t position = 0;  ///< Among all arguments.
  Shape shape = {};
  Index offset = 0;
  bool is_column_major = false;
  bool is_tangent = false;  ///< It moves a point on a manifold.
  DType dtype = DType::float64;
  bool is_wanted = true;
  std::optional<InputDomain> domain = {};
  std::optional<std::pair<double, double>> range = {};

  [[nodiscard]] Index size() const { return shape.size(); }
  [[nodiscard]] Index end() const { return offset + size(); }
};

/// An entry of the Jacobian.
struct Partial {
  Index row;
  Index column;
  double value;

  bool operator==(const Partial&) const = default;
};

struct Linearisation {
  std::vector<Partial> partials;  ///< Zeros are left out, and repeats add up.
  /// The function's values, if the same call gives them.
  std::optional<std::vector<double>> values = {};
};

/// A call that gave no usable numbers, and what that amounts to at the checked point.
struct Refusal {
  Finding finding;
};

struct Scales;

/// The user's function and derivative, as functions of one vector.
class Callee {
 public:
  virtual ~Callee() = default;

  /// Evaluates the function at `x`, which sets `y`. This and the next three throw Refusal.
  virtual void start() = 0;
  virtual std::vector<double> values(std::span<const double> at) = 0;
  /// A vjp has the first of these, and every other kind the second.
  virtual std::vector<double> pullback(std::span<const double> at, std::span<const double> dy);
  virtual Linearisation linearise(std::span<const double> at) = 0;
  /// The other ways in which the derivative may be asked for, against `claimed`, which has been verified.
  virtual Assessment check_other_calls(const Linearisation& /*claimed*/, const Scales& /*scales*/) {
    return {};
  }
  /// What else is known of a wrong block.
  virtual std::string remark_on(const Block& /*block*/) { return {}; }

  /// Nothing outside an input's range, and where the function refuses, which is remembered.
  std::optional<std::vector<double>> values_near(std::span<const double> at);
  std::optional<Linearisation> linearise_near(std::span<const double> at);
  [[nodiscard]] bool is_in_range(std::span<const double> at) const;
  /// Names, shapes and the rest of what the options say of each input. Throws Misuse.
  void describe_inputs(const Options& options, std::size_t arguments);

  [[nodiscard]] Index rows() const { return std::ssize(y); }
  [[nodiscard]] Index columns() const { return std::ssize(x); }
  [[nodiscard]] DType precision() const;
  /// "gradient", "Jacobian" or "Hessian".
  [[nodiscard]] std::string_view noun() const;

  Derivative kind = Derivative::jacobian;
  std::string name;
  std::vector<Block> blocks;
  std::vector<double> x;
  std::vector<std::vector<double>> point;  ///< The inputs as the user gave them.
  std::vector<double> y;
  Shape y_shape;
  bool y_is_column_major = false;
  DType result_dtype = DType::float64;  ///< The narrowest among values and derivatives.
  std::string refusal_nearby;

 private:
  template <class Call>
  auto near(std::span<const double> at, const Call& call) -> std::optional<decltype(call())>;
};

/// Runs the user's code. Throws Refusal if that throws or gives false.
void call_or_refuse(FindingKind kind, std::string_view what, const std::function<bool()>& call);

/// Where each element, counted row by row, is stored.
std::vector<Index> row_major_order(const Shape& shape, bool is_column_major, Index offset = 0);

}  // namespace gradcheck::inline cpp::detail
