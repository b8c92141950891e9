#include "checkers/diagnosis/balance.h"

#include <algorithm>
#include <cmath>

namespace gradcheck {

std::vector<double> balance_steps(DType arithmetic) {
  // The shortest float64 step crosses hardly a kink among millions, and the longest shows a float32 inside.
  const std::vector<int> powers =
      arithmetic == DType::float64 ? std::vector{-27, -22, -16, -10} : std::vector{-14, -11, -8, -5};
  std::vector<double> steps{0};
  for (const int power : powers) steps.insert(steps.end(), {std::ldexp(1, power), -std::ldexp(1, power)});
  return steps;
}

double Balance::slope(std::size_t step) const {
  return ((truth[step] - truth[0]) - (claim[step] - claim[0])) / balance_steps(arithmetic)[step];
}

double Balance::noise(std::size_t step) const {
  constexpr double roundings = 16;
  return roundings * epsilon(arithmetic) * size / std::abs(balance_steps(arithmetic)[step]);
}

double Balance::glimpse(std::size_t step) const {
  return std::abs(slope(step)) <= noise(step) ? 0 : slope(step);
}

std::optional<double> Balance::defect(double agreement) const {
  const auto central = [&](std::size_t step) { return (slope(step) + slope(step + 1)) / 2; };
  for (std::size_t fine = 1; fine + 3 < truth.size(); fine += 2) {
    const double found = central(fine);
    const double allowed = agreement * std::abs(found);
    if (!(std::abs(found) > noise(fine) && std::abs(slope(fine) - slope(fine + 1)) < allowed &&
          std::abs(central(fine + 2) - found) < allowed))
      continue;
    // Steps that are too short move nothing, and those that are too long cross a kink.
    for (std::size_t other = 1; other + 1 < truth.size(); other += 2) {
      if (std::abs(slope(other)) + std::abs(slope(other + 1)) + noise(other) < std::abs(found) / 4)
        return std::nullopt;
    }
    return found;
  }
  return std::nullopt;
}

double Balance::flow() const {
  const std::size_t step = std::min<std::size_t>(3, truth.size() - 1);
  return std::max(std::abs(truth[step] - truth[0]), std::abs(claim[step] - claim[0])) /
         std::abs(balance_steps(arithmetic)[step]);
}

}  // namespace gradcheck
