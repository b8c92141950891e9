#pragma once

#include <ceres/cost_function.h>
#if __has_include(<ceres/manifold.h>)
#include <ceres/manifold.h>
#endif

#include <initializer_list>

#include "gradcheck/gradcheck.hpp"

namespace gradcheck::inline cpp {

namespace detail {
/// But not 0, with which GCC would take options in braces for manifolds.
template <class T>
concept Null = std::same_as<T, std::nullptr_t> || std::same_as<T, decltype(NULL)>;
}  // namespace detail

/// A cost function, or any pointer to one.
struct Cost {
  Cost(const ceres::CostFunction& cost) : function(&cost) {}
  template <detail::CostFunction Pointer>
  requires(!std::is_base_of_v<ceres::CostFunction, Pointer>) Cost(const Pointer& cost)
      : function(cost != nullptr ? &*cost : nullptr) {}

  const ceres::CostFunction* function;
};

/// The values of a cost function's parameters: a list of pointers or containers, or the array of pointers
/// that `Evaluate` takes.
class ParameterBlocks {
 public:
  struct Values {
    Values(const double* values) : data(values) {}
    Values(std::initializer_list<double> values) : size(values.size()), listed(values) {}
    template <class Container>
    requires requires(const Container& values) {
      { values.data() } -> std::convertible_to<const double*>;
    }
    Values(const Container& values) : data(values.data()), size(static_cast<std::size_t>(values.size())) {}

    const double* data = nullptr;
    std::optional<std::size_t> size;
    std::vector<double> listed;  ///< In place of `data`, for values in braces.
  };

  ParameterBlocks(std::initializer_list<Values> blocks) : blocks_(blocks) {}
  template <detail::Sequence List>
  requires std::is_convertible_v<detail::ItemOf<List>, Values> ParameterBlocks(const List& blocks)
      : blocks_(std::begin(blocks), std::end(blocks)) {}
  /// For a cost function that has one block.
  template <detail::Sequence Block>
  requires std::is_same_v < detail::ItemOf<Block>,
  double > ParameterBlocks(const Block& block) : blocks_{Values(std::span(block))} {}
  template <class Pointer>
  requires std::is_pointer_v<Pointer> && std::is_convertible_v<Pointer, const double* const*> ParameterBlocks(
      const Pointer& blocks)
      : uncounted_(blocks) {}

  /// `count` is what the cost function takes.
  [[nodiscard]] std::vector<Values> list(std::size_t count) const {
    return uncounted_ != nullptr ? std::vector<Values>(uncounted_, uncounted_ + count) : blocks_;
  }

 private:
  std::vector<Values> blocks_;
  const double* const* uncounted_ = nullptr;
};

/// A ceres::Manifold or LocalParameterization for each block, or null for a block that has none.
class Manifolds {
 public:
  struct One {
    One(detail::Null auto /*none*/) {}
    template <class Pointer>
    requires requires(const Pointer& manifold, double* x) { manifold->Plus(x, x, x); }
    One(const Pointer& pointer) {
      if (pointer == nullptr) return;
      const auto* const manifold = &*pointer;
      block.plus = [=](const double* x, const double* delta, double* to) {
        return manifold->Plus(x, delta, to);
      };
      if constexpr (requires { manifold->TangentSize(); }) {
        block.ambient_size = manifold->AmbientSize();
        block.tangent_size = manifold->TangentSize();
        block.plus_jacobian = [=](const double* x, double* to) { return manifold->PlusJacobian(x, to); };
      } else {
        block.ambient_size = manifold->GlobalSize();
        block.tangent_size = manifold->LocalSize();
        block.plus_jacobian = [=](const double* x, double* to) { return manifold->ComputeJacobian(x, to); };
      }
    }

    detail::CostProblem::Parameters block;
  };

  Manifolds(std::initializer_list<One> manifolds) : list(manifolds) {}
  template <detail::Sequence List>
  requires std::is_convertible_v < const detail::ItemOf<List>
  &, One > Manifolds(const List& manifolds) : list(std::begin(manifolds), std::end(manifolds)) {}
  /// As ceres::GradientChecker takes them.
  template <class Item>
  Manifolds(const std::vector<Item>* manifolds) {
    if (manifolds != nullptr) list.assign(manifolds->begin(), manifolds->end());
  }
  Manifolds(detail::Null auto /*none*/) {}

  std::vector<One> list;
};

/// Checks the Jacobians of a cost function, in the tangent spaces of the manifolds.
inline Result check(Cost cost, const ParameterBlocks& parameters, const Manifolds& manifolds = nullptr,
                    const Options& options = {}) {
  const ceres::CostFunction* const function = cost.function;
  if (function == nullptr) return detail::solve(detail::CostProblem{"the cost function is null"}, options);

  const auto& sizes = function->parameter_block_sizes();
  const std::vector<ParameterBlocks::Values> values = parameters.list(sizes.size());
  const auto miscount = [&](std::size_t count, const char* what) {
    return detail::solve(
        detail::CostProblem{"the cost function has " + std::to_string(sizes.size()) +
                            " parameter blocks, but was given " + std::to_string(count) + what},
        options);
  };
  if (values.size() != sizes.size()) return miscount(values.size(), "");
  if (!manifolds.list.empty() && manifolds.list.size() != sizes.size())
    return miscount(manifolds.list.size(), " manifolds; pass nullptr for a block that has none");

  detail::CostProblem problem{.residuals = function->num_residuals()};
  for (std::size_t k = 0; k < sizes.size(); ++k) {
    auto& block = problem.blocks.emplace_back();
    if (!manifolds.list.empty()) block = manifolds.list[k].block;
    block.values = values[k].listed.empty() ? values[k].data : values[k].listed.data();
    block.given_size = values[k].size;
    block.size = sizes[k];
  }
  problem.evaluate = [&](const double* const* x, double* residuals, double** jacobians) {
    return function->Evaluate(x, residuals, jacobians);
  };
  return detail::solve(problem, options);
}

/// A template, so that the overload above takes braces that both could.
template <class = void>
Result check(Cost cost, const ParameterBlocks& parameters, const Options& options) {
  return check(cost, parameters, {}, options);
}

}  // namespace gradcheck::inline cpp
