#include "checkers/values/compare/accuracy.h"

#include "checkers/values/compare/excess.h"

namespace gradcheck {

double error_size(const Tensor& got, const Tensor& truth) {
  double squares = 0;
  for (Index i = 0; i < truth.size(); ++i) {
    if (std::isfinite(truth.floats()[i])) squares += std::pow(got.floats()[i] - truth.floats()[i], 2);
  }
  return std::isnan(squares) ? infinity
                             : std::sqrt(squares / static_cast<double>(std::max<Index>(truth.size(), 1)));
}

std::vector<std::string> describe_accuracy(const Subject& tested, const std::vector<Field>& fields,
                                           const Tensors& plain, const std::string& name) {
  const DType dtype = tested.precision();
  if (dtype == DType::float64) return {};
  double ratio = 0;
  double factor = 0;
  bool plain_breaks = false;
  for (std::size_t k = 0; k < fields.size(); ++k) {
    const Field& field = fields[k];
    const double own = error_size(field.got, field.truth);
    const double least = error_size(field.truth.converted_to(dtype), field.truth);
    const double other = plain.empty() ? least : std::max(error_size(plain[k], field.truth), least);
    plain_breaks = plain_breaks || std::isinf(other);
    if (field.is_zero()) continue;
    ratio = std::max(ratio, own > 0 ? own / other : 0);
    factor = std::max(factor, common_factor(field).second);
  }
  const std::string version = fmt::format("the plain version, {} in {}", name, name_of(dtype));
  std::vector<std::string> notes;
  if (plain_breaks) {
    notes.push_back(version + ", has no finite gradient here");
  } else if (ratio > 0 && std::isfinite(ratio)) {
    notes.push_back(fmt::format(
        "the gradient's error is up to {:.2g} times that of {}", ratio,
        plain.empty() ? fmt::format("rounding the true one to {} once", name_of(dtype)) : version));
  }
  if (factor > 0 && factor < 1)
    notes.push_back(
        fmt::format("a factor common to all entries would have been reported from {:.2g}%", 100 * factor));
  return notes;
}

}  // namespace gradcheck
