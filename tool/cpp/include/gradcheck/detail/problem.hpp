#pragma once

#include <stdexcept>

#include "gradcheck/options.hpp"
#include "gradcheck/result.hpp"

// What the templates hand to the compiled library: the user's functions, with their types erased.
namespace gradcheck::inline cpp::detail {

using Extent = std::vector<std::size_t>;

/// A number, a vector or a matrix, with its values in the order in which they are stored.
struct Array {
  std::vector<double> values = {};
  Extent shape = {};
  bool is_float32 = false;
  bool is_column_major = false;
  bool is_sparse = false;
  std::vector<std::size_t> places = {};  ///< If sparse: the row-major position of each value.
  bool is_member = false;                ///< Of a tuple or a pair.
};

/// The parts of one argument or result, such as the members of a tuple or the rows of a nested vector.
using Arrays = std::vector<Array>;

/// A call that cannot be made as it was written.
struct Misuse : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

enum class Derivative { vjp, gradient, jacobian, hessian };

/// The shapes of the buffers for a function that writes its result: as one, or in one part for each input.
struct Room {
  Extent whole = {0};
  std::vector<Extent> parts = {};
};

struct Invocation {
  const double* x = nullptr;  ///< All float inputs, end to end.
  const double* dy = nullptr;
  const Room* for_values = nullptr;
  const Room* for_derivative = nullptr;
  Arrays returned = {};
  Arrays written = {};
};

struct Problem {
  struct Argument {
    Arrays arrays;
    bool is_constant = false;
  };

  Derivative kind = Derivative::vjp;
  std::vector<Argument> arguments = {};
  /// Each is false if the user's function says that it failed.
  std::function<bool(Invocation&)> function = {};
  std::function<bool(Invocation&)> derivative = {};
};

Result solve(const Problem& problem, const Options& options);

/// A Ceres cost function.
struct CostProblem {
  struct Parameters {
    const double* values = nullptr;
    int size = 0;
    std::optional<std::size_t> given_size = {};
    /// The rest is for a block on a manifold.
    int ambient_size = 0;
    int tangent_size = 0;
    std::function<bool(const double* x, const double* delta, double* moved)> plus = {};
    std::function<bool(const double* x, double* jacobian)> plus_jacobian = {};
  };

  std::string misuse = {};
  int residuals = 0;
  std::vector<Parameters> blocks = {};
  std::function<bool(const double* const* parameters, double* residuals, double** jacobians)> evaluate = {};
};

Result solve(const CostProblem& problem, const Options& options);

/// `check_one` draws a point from a seed, and checks there.
Result search(const std::function<Result(std::uint64_t seed)>& check_one, const FuzzOptions& options);

}  // namespace gradcheck::inline cpp::detail
