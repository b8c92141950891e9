#include "checkers/case/spellings.h"

#include <map>
#include <numeric>

namespace gradcheck {
namespace {

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      diagonal =
          std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c == b[j - 1] ? 0 : 1)}));
    }
  }
  return row.back();
}

template <class Declared>
std::string canonical(const std::vector<Declared>& declared, const std::string& name,
                      std::initializer_list<std::pair<std::string_view, std::string_view>> aliases) {
  const std::string key = squashed(name);
  for (const Declared& item : declared) {
    if (squashed(item.name) == key) return item.name;
  }
  for (const auto& alias : aliases) {
    if (alias.first == key && std::ranges::find(declared, alias.second, &Declared::name) != declared.end()) {
      return std::string(alias.second);
    }
  }
  return name;
}

}  // namespace

std::string squashed(std::string_view name) {
  std::string key;
  for (const char c : name) {
    if (c != '_') key += lower(c);
  }
  return key;
}

const Op* find_op_by_any_spelling(std::string_view name) {
  if (const Op* exact = find_op(name)) return exact;
  static const auto spellings = [] {
    std::map<std::string, std::string_view> table{
        {"sum", "reduce_sum"},
        {"mean", "reduce_mean"},
        {"prod", "reduce_prod"},
        {"max", "reduce_max"},
        {"min", "reduce_min"},
        {"reducelogsumexp", "logsumexp"},
        {"subtract", "sub"},
        {"multiply", "mul"},
        {"divide", "div"},
        {"realdiv", "div"},
        {"power", "pow"},
        {"negative", "neg"},
        {"arcsin", "asin"},
        {"arccos", "acos"},
        {"arctan", "atan"},
        {"arctan2", "atan2"},
        {"clipbyvalue", "clip"},
        {"select", "where"},
        {"batchmatmul", "matmul"},
        {"concatenate", "concat"},
        {"cat", "concat"},
        {"pack", "stack"},
        {"unpack", "unstack"},
        {"matrixinverse", "inv"},
        {"matrixsolve", "solve"},
        {"matrixdeterminant", "det"},
        {"depthwiseconv2dnative", "depthwise_conv2d"},
        {"tensorscatterndadd", "tensor_scatter_add"},
        {"tensorscatterndupdate", "tensor_scatter_update"},
        {"tensorscatterndmax", "tensor_scatter_max"},
        {"tensorscatterndmin", "tensor_scatter_min"},
        {"sparsetensordenseadd", "sparse_dense_add"},
        {"sparsetensordensematmul", "sparse_dense_matmul"},
        {"sparsesoftmaxcrossentropywithlogits", "sparse_softmax_cross_entropy"}};
    for (const Op& op : catalogue()) table[squashed(op.name())] = op.name();
    return table;
  }();
  if (name.starts_with("tf.")) name.remove_prefix(name.rfind('.') + 1);
  if (name.ends_with("V2") || name.ends_with("V3")) name.remove_suffix(2);
  const auto found = spellings.find(squashed(name));
  return found == spellings.end() ? nullptr : find_op(found->second);
}

std::string canonical_input(const Signature& signature, const std::string& name) {
  if (signature.position(name)) return name;
  return canonical(signature.inputs, name,
                   {{"params", "x"},
                    {"input", "x"},
                    {"tensor", "x"},
                    {"data", "x"},
                    {"logits", "x"},
                    {"weight", "weights"},
                    {"filters", "filter"},
                    {"sparseindices", "indices"},
                    {"sparsevalues", "values"}});
}

std::string canonical_attribute(const Signature& signature, const std::string& name) {
  if (signature.option(name) != nullptr) return name;
  return canonical(signature.options, name,
                   {{"axis", "axes"},
                    {"dim", "axis"},
                    {"dim", "axes"},
                    {"dims", "axes"},
                    {"keepdim", "keepdims"},
                    {"eps", "epsilon"},
                    {"multiples", "reps"},
                    {"outputshape", "shape"},
                    {"denseshape", "shape"},
                    {"clipvaluemin", "min"},
                    {"clipvaluemax", "max"},
                    {"negativeslope", "alpha"}});
}

Attribute canonical_value(std::string_view attribute, Attribute value) {
  // Frameworks are given these as written, and would refuse an axis of 2.0.
  const auto* number = value.as<double>();
  const bool is_real = attribute == "alpha" || attribute == "epsilon" || attribute == "min" ||
                       attribute == "max" || attribute == "value";
  if (number != nullptr && !is_real && std::abs(*number) < 0x1p53 &&
      static_cast<double>(static_cast<Index>(*number)) == *number) {
    value = static_cast<Index>(*number);
  }
  if (auto* list = std::get_if<Attribute::List>(&value.value)) {
    for (Attribute& item : *list) item = canonical_value("", std::move(item));
  }
  if (attribute == "axes" && value.as<Index>() != nullptr) return Attribute::List{value};
  if (auto* text = std::get_if<std::string>(&value.value);
      text != nullptr && (attribute == "mode" || attribute == "padding")) {
    std::ranges::transform(*text, text->begin(), lower);
  }
  return value;
}

std::string did_you_mean(std::string_view name, std::span<const std::string_view> candidates,
                         bool at_any_distance) {
  std::string_view best;
  std::size_t least = at_any_distance ? SIZE_MAX : 2 + name.size() / 6;
  for (const std::string_view candidate : candidates) {
    const std::size_t distance =
        name.size() > 64 ? least : edit_distance(squashed(name), squashed(candidate));
    if (distance < least) {
      least = distance;
      best = candidate;
    }
  }
  return best.empty() ? "" : fmt::format("; did you mean '{}'?", best);
}

}  // namespace gradcheck
