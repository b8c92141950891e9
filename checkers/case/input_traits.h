#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "checkers/case/sparse_pattern.h"

namespace gradcheck {

/// A set that an input stays inside. The last two are about the last axis, and the others about the last two.
enum class InputDomain { symmetric, spd, lower, upper, orthogonal, unit, simplex };
constexpr std::array<std::string_view, 7> domain_names{"symmetric",  "spd",  "lower",  "upper",
                                                       "orthogonal", "unit", "simplex"};

constexpr std::string_view name_of(InputDomain domain) {
  return domain_names[static_cast<std::size_t>(domain)];
}

/// What a spec says of a float or sparse input besides its values.
struct InputTraits {
  /// Then the tensor's last axis holds the real and the imaginary part.
  bool is_complex = false;
  std::optional<InputDomain> domain = {};
  std::optional<std::pair<double, double>> range = {};
  /// The spec gives no data, so the op is to take any values.
  bool is_drawn = false;
  /// Then the tensor holds the stored values.
  std::shared_ptr<const SparsePattern> pattern = {};

  /// The shape with a complex number as one element.
  [[nodiscard]] Shape shape_of(const Tensor& input) const {
    return input.shape().before(input.rank() - static_cast<int>(is_complex));
  }
  /// What the shape or the dtype lacks, if no values can give the tensor these traits.
  [[nodiscard]] std::optional<std::string_view> misfit(const Tensor& input) const;
  /// The rest needs a tensor that fits.
  [[nodiscard]] bool is_in_domain(const Tensor& input) const;
  /// Well-conditioned values of the domain, made from any others.
  [[nodiscard]] Tensor moved_into_domain(const Tensor& input) const;
  /// A smooth map onto the domain that leaves its points where they are, recorded on the tape. For a
  /// symmetric matrix it reads the lower triangle.
  [[nodiscard]] Tensor retracted(const Tensor& near) const;
};

/// Whether every value lies between the ends, as they are or as the dtype rounds them.
bool lies_in(const Tensor& tensor, const std::pair<double, double>& range);

/// With the sign of each imaginary part flipped.
Tensor conjugated(const Tensor& parts);

}  // namespace gradcheck
