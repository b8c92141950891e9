#pragma once

#include "checkers/case/case.h"
#include "checkers/case/family/size_expression.h"
#include "checkers/case/input_traits.h"
#include "checkers/case/tensor_files.h"

namespace gradcheck {

/// A tensor as a spec gives it.
struct TensorSpec {
  Tensor tensor;  ///< A placeholder if the spec gives no data.
  std::optional<Json> range;
  std::optional<IndexRule> index_rule;
  bool is_dtype_given = false;
  Layout layout = Layout::contiguous;
  InputTraits traits;
};

/// `kind` is what the tensor must be if it names no dtype; without it, the way its numbers are
/// written decides.
TensorSpec read_tensor(const Json& json, const std::string& key, std::optional<InputKind> kind,
                       const TensorFiles& files, const Sizes& sizes);

constexpr std::array<std::string_view, 8> sparse_keys{"format",     "density",    "indices",     "block",
                                                      "batch_dims", "dense_dims", "index_dtype", "coalesced"};

/// The same for an input with a "format". A pattern that it leaves open is drawn from the seed, and one that
/// it gives may have a flaw.
TensorSpec read_sparse_tensor(const Json& json, const std::string& key, std::optional<InputKind> kind,
                              const TensorFiles& files, const Sizes& sizes, std::uint64_t seed);

Shape read_shape(const Json& json, const std::string& key, const Sizes& sizes);

/// Values for a tensor without data: by its own range or index rule if it has one, else by the op's rule.
Tensor fill_tensor(const TensorSpec& spec, ValueRule rule, std::uint64_t seed,
                   ValueStyle style = ValueStyle::plain);

}  // namespace gradcheck
