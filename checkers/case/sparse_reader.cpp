#include <fmt/ranges.h>

#include "checkers/case/pattern_draws.h"
#include "checkers/case/spellings.h"
#include "checkers/case/tensor_reader.h"

namespace gradcheck {
namespace {

SparseFormat read_format(const Json& name, const std::string& key) {
  const std::string word = squashed(name.text(key));
  for (std::size_t k = 0; k < sparse_format_names.size(); ++k) {
    if (word.ends_with(sparse_format_names[k]) &&
        std::set<std::string>{"", "sparse", "torchsparse", "torch.sparse"}.contains(
            word.substr(0, word.size() - sparse_format_names[k].size())))
      return static_cast<SparseFormat>(k);
  }
  name.fail(key,
            fmt::format("unknown format '{}'; use {}", name.text(key), fmt::join(sparse_format_names, ", ")));
}

PatternRule read_pattern_rule(const Json& json, const std::string& key, const SparsePattern& pattern,
                              const Sizes& sizes) {
  PatternRule rule;
  if (const Json* density = json.given("density")) {
    rule.density = density->number(key + ".density");
    if (!(*rule.density >= 0 && *rule.density <= 1))
      density->fail(key + ".density", "this is a share of the entries, from 0 to 1");
    if (json.given("indices") != nullptr) json.fail(key, R"(give "density" or "indices", not both)");
  }
  for (const auto& [name, count] :
       {std::pair("batch_dims", &rule.batch_dims), {"dense_dims", &rule.dense_dims}}) {
    const Json* const given = json.given(name);
    if (given == nullptr) continue;
    const Index axes = given->integer(key + "." + name);
    if (axes < 0 || axes > pattern.shape.rank())
      given->fail(key + "." + name, fmt::format("this counts axes, from 0 to {}", pattern.shape.rank()));
    *count = static_cast<int>(axes);
  }
  if (pattern.format == SparseFormat::ragged && rule.batch_dims > 0)
    json.fail(key + ".batch_dims", "a ragged tensor has no batch axes");
  if (const Json* block = json.given("block")) {
    rule.block = read_shape(*block, key + ".block", sizes);
    if (!pattern.has_blocks()) block->fail(key + ".block", "only the formats bsr and bsc have blocks");
    if (rule.block->rank() != 2 || rule.block->size() == 0)
      block->fail(key + ".block", "a block is [rows, columns], each 1 or more");
  }
  if (const Json* dtype = json.given("index_dtype")) {
    rule.index_dtype = parse_dtype(dtype->text(key + ".index_dtype"));
    if (rule.index_dtype != DType::int32 && rule.index_dtype != DType::int64)
      dtype->fail(key + ".index_dtype", "this must be int32 or int64");
  }
  if (const Json* coalesced = json.given("coalesced")) rule.coalesced = coalesced->flag(key + ".coalesced");
  return rule;
}

/// Data that is written block by block shows their size.
Shape block_in(const Json* data) {
  Shape nesting;
  for (; data != nullptr && data->is_array() && !data->array("").empty(); data = data->array("").data())
    nesting.push_back(std::ssize(data->array("")));
  return nesting.rank() >= 3 ? nesting.between(1, 3) : Shape{1, 1};
}

SparsePattern with_given_entries(SparsePattern pattern, const Json& json, const std::string& key,
                                 const TensorFiles& files, const Sizes& sizes) {
  const Json& given = json.at("indices");
  const std::string own_key = key + ".indices";
  const TensorSpec read = read_tensor(given, own_key, InputKind::integer, files, sizes);
  Tensor indices = read.tensor;
  const int rank = pattern.shape.rank();
  if (indices && indices.rank() == 1 && rank == 1) indices = indices.viewed_as({indices.size(), 1});
  const bool is_blank = indices.rank() == 1 && indices.size() == 0;
  if (!indices || !is_integer(indices.dtype()) || (!is_blank && indices.rank() != 2))
    given.fail(own_key, "this needs one row of integer coordinates for each stored value");
  if (indices.shape()[1] > rank)
    given.fail(own_key,
               fmt::format("a row has {} coordinates, but the shape {} has {} axes; write one row for "
                           "each stored value, and not one for each axis",
                           indices.shape()[1], pattern.shape, rank));
  const PatternRule stated = pattern.rule;
  PatternRule& rule = pattern.rule;
  if (!is_blank) rule.dense_dims = rank - static_cast<int>(indices.shape()[1]);
  if (stated.dense_dims && stated.dense_dims != rule.dense_dims)
    given.fail(own_key, fmt::format("rows of {} coordinates leave {} dense axes, but dense_dims is {}",
                                    indices.shape()[1], *rule.dense_dims, *stated.dense_dims));
  if (pattern.has_blocks() && !rule.block) rule.block = block_in(json.find("data"));
  if (!rule.index_dtype && indices.dtype() == DType::int32) rule.index_dtype = DType::int32;
  pattern = laid_out(pattern);
  if (!is_blank) pattern.indices = indices.converted_to(pattern.indices.dtype());
  pattern.rule = stated;
  return pattern;
}

}  // namespace

TensorSpec read_sparse_tensor(const Json& json, const std::string& key, std::optional<InputKind> kind,
                              const TensorFiles& files, const Sizes& sizes, std::uint64_t seed) try {
  SparsePattern pattern{read_format(json.at("format"), key + ".format")};
  pattern.shape = read_shape(json.at("shape", key), key + ".shape", sizes);
  pattern.rule = read_pattern_rule(json, key, pattern, sizes);
  if (json.given("indices") != nullptr) {
    pattern = with_given_entries(pattern, json, key, files, sizes);
  } else if (json.find("data") != nullptr || json.find("file") != nullptr) {
    json.fail(key, R"(the data of a sparse tensor is its stored values, so it needs their "indices")");
  } else {
    Draw draw(seed);
    pattern = draw_pattern(pattern, draw);
  }
  Json::Array value_sizes;
  for (const Index size : pattern.value_shape()) value_sizes.emplace_back(size, json.line());
  Json::Object members = json.object(key);
  std::erase_if(members, [](const auto& member) {
    return member.first == "shape" || std::ranges::count(sparse_keys, member.first) > 0;
  });
  members.emplace_back("shape", Json::of(std::move(value_sizes)));
  const Json values(std::make_shared<const Json::Object>(std::move(members)), json.line());
  TensorSpec spec = read_tensor(values, key, kind, files, sizes);
  spec.traits.pattern = std::make_shared<const SparsePattern>(std::move(pattern));
  return spec;
} catch (const OpError& error) {
  json.fail(key, error.what());
}

}  // namespace gradcheck
