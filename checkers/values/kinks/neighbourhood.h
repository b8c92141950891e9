#pragma once

#include <functional>
#include <limits>

#include "checkers/values/differences/direction.h"

// At a kink, the valid gradients are the convex hull of those at nearby points. Samples of them
// give two tests: each entry must lie within their range, and so must the sum over tied elements.
namespace gradcheck {

enum class Standing { inside, outside, unknown };

/// The values that an entry, or a sum of entries, takes nearby.
struct Range {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  double tolerance = 0;
  int low_hits = 0;
  int high_hits = 0;
  bool broken = false;  ///< Some sample was not finite.
  bool undersampled = false;

  void add(double sample);
  /// `outside` needs both ends to have been seen often, so that no rarer piece is likely to exist.
  [[nodiscard]] Standing locate(double claim) const;
};

struct Sampler {
  std::function<std::vector<Claims>(std::vector<Point>)> gradients;
  /// How far an element of this value is moved.
  std::function<double(double)> reach;
  std::function<double(const Term&)> tolerance;
};

struct Survey {
  struct Sum {
    std::vector<Term> terms;
    Range range;
  };

  std::vector<Sum> entries;
  std::vector<Sum> ties;
};

double sum_at(const Claims& claims, const std::vector<Term>& terms);

/// The entries, and every other differentiated element of the same size as one of them.
std::vector<Term> with_equal_elements(const Subject& subject, const std::vector<Term>& entries);

Survey survey_neighbourhood(const Subject& subject, const Claims& claims, const std::vector<Term>& entries,
                            const Sampler& sampler, std::uint64_t seed);

}  // namespace gradcheck
