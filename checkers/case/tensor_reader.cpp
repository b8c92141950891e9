#include "checkers/case/tensor_reader.h"

#include <fmt/ranges.h>

#include <cmath>

#include "checkers/case/spellings.h"
#include "checkers/interrupt.h"
#include "checkers/io/files.h"
#include "checkers/io/npy.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

/// The numbers of a nested array, in row-major order.
struct Numbers {
  Numbers(const Json& json, const std::string& key) {
    for (const Json* level = &json; level->is_array(); level = level->array(key).data()) {
      shape.push_back(std::ssize(level->array(key)));
      if (shape.last() == 0) break;
    }
    collect(json, 0, key);
  }

  void collect(const Json& json, int axis, const std::string& key) {
    if (axis == shape.rank() && !json.is_array()) return leaves.push_back(&json);
    if (axis == shape.rank() || !json.is_array() || std::ssize(json.array(key)) != shape[axis]) {
      json.fail(
          key,
          fmt::format("the array is ragged: its first rows give the shape {}, which this part does not fit",
                      shape));
    }
    for (const Json& item : json.array(key)) collect(item, axis + 1, key);
  }

  [[nodiscard]] InputKind written_kind() const {
    if (leaves.empty()) return InputKind::real;
    if (std::ranges::all_of(leaves, &Json::is_bool)) return InputKind::boolean;
    return std::ranges::all_of(leaves, &Json::is_written_as_integer) ? InputKind::integer : InputKind::real;
  }

  [[nodiscard]] Tensor to_tensor(const Shape& wanted, DType dtype, const std::string& key) const {
    Tensor tensor = Tensor::uninitialised(wanted, dtype);
    for (Index i = 0; i < tensor.size(); ++i) {
      throw_if_interrupted();
      const Json& leaf = *leaves[i];
      if (is_float(dtype)) {
        tensor.writable_floats()[i] = leaf.number(key);
        continue;
      }
      const Index value =
          dtype == DType::boolean && leaf.is_bool() ? static_cast<Index>(leaf.flag(key)) : leaf.integer(key);
      if (!fits(value, dtype)) leaf.fail(key, fmt::format("{} does not fit in {}", value, name_of(dtype)));
      tensor.writable_integers()[i] = value;
    }
    return tensor;
  }

  Shape shape;
  std::vector<const Json*> leaves;
};

DType widest(InputKind kind) {
  if (kind == InputKind::real) return DType::float64;
  return kind == InputKind::integer ? DType::int64 : DType::boolean;
}

/// Real and imaginary parts alternate along the last axis, unless they are written as pairs.
Shape shape_of_pairs(const Shape& written, const Json& data, const std::string& key) {
  if (written.rank() == 0 || written.last() % 2 != 0)
    data.fail(key, "complex data needs an imaginary part after each real part");
  if (written.rank() > 1 && written.last() == 2) return written;
  return written.with(written.rank() - 1, written.last() / 2) + Shape{2};
}

Layout read_layout(const Json& json, const std::string& key) {
  for (const Layout layout : {Layout::contiguous, Layout::transposed, Layout::strided, Layout::broadcast}) {
    if (name_of(layout) == json.text(key)) return layout;
  }
  json.fail(key, "the layout must be contiguous, transposed, strided or broadcast");
}

NpyArray read_npy(const Json& name, const std::string& key, const TensorFiles& files) {
  if (files.held != nullptr && files.held->contains(name.text(key))) {
    const NpyArray& array = files.held->at(name.text(key));
    charge_elements(array.values.shape());
    return array;
  }
  const std::filesystem::path path = files.folder / name.text(key);
  try {
    std::error_code error;
    if (!std::filesystem::is_regular_file(path, error))
      throw InputError(error ? error.message() : "not a regular file");
    return parse_npy(read_file(path.string(), element_limit() * sizeof(double) + (1 << 20)));
  } catch (const InputError& error) {
    name.fail(key, fmt::format("{}: {}", path.string(), error.what()));
  }
}

void check_range(const Json& range, const std::string& key, DType dtype) {
  const Json::Array& ends = range.array(key);
  if (ends.size() != 2 || !(ends[0].number(key) <= ends[1].number(key)) ||
      !std::isfinite(ends[0].number(key)) || !std::isfinite(ends[1].number(key))) {
    range.fail(key, "a range is [low, high], with finite ends in that order");
  }
  for (const Json& end : ends) {
    if (!is_float(dtype) && !fits(end.integer(key), dtype))
      end.fail(key, fmt::format("{} does not fit in {}", end.integer(key), name_of(dtype)));
  }
}

std::optional<IndexRule> read_index_rule(const Json& json, const std::string& key, const Sizes& sizes) {
  std::optional<IndexRule> rule;
  for (const IndexRule::Kind kind : {IndexRule::Kind::indices, IndexRule::Kind::offsets}) {
    const char* const word = IndexRule{kind}.key();
    const Json* const bound = json.given(word);
    if (bound == nullptr) continue;
    if (rule || json.find("range") != nullptr)
      json.fail(key, R"(give only one of "index_into", "offsets_into" and "range")");
    rule = {kind, SizeExpression(*bound, key + "." + word).value(sizes)};
    if (rule->size < 0) bound->fail(key + "." + word, "a size cannot be negative");
  }
  const Json* const promised = json.given("on_bad_index");
  if (promised == nullptr) return rule;
  const std::string own_key = key + ".on_bad_index";
  if (!rule)
    promised->fail(own_key, R"(this needs "index_into" or "offsets_into", which say what is out of range)");
  for (const Json& item : promised->one_or_more(own_key)) {
    const auto* const found =
        std::find(index_policy_names.begin() + 1, index_policy_names.end(), item.text(own_key));
    if (found == index_policy_names.end())
      item.fail(own_key, "this must be raise, wrap, clamp, drop or undefined");
    rule->policies.push_back(static_cast<IndexPolicy>(found - index_policy_names.begin()));
  }
  return rule;
}

void check_index_rule(const TensorSpec& spec, const Json& json, const std::string& tensor_key) {
  const IndexRule& rule = *spec.index_rule;
  const std::string key = tensor_key + "." + rule.key();
  const DType dtype = spec.tensor.dtype();
  if (!is_integer(dtype)) json.fail(key, fmt::format("this needs an integer dtype, not {}", name_of(dtype)));
  if (rule.is_offsets() && !fits(rule.highest(), dtype))
    json.fail(key, fmt::format("{} does not fit in {}", rule.highest(), name_of(dtype)));
  if (!rule.admits(spec.tensor.shape()) && (!spec.tensor || rule.is_offsets()))
    json.fail(key, fmt::format("no valid values exist for the shape {} and the size {}", spec.tensor.shape(),
                               rule.size));
}

void read_domain(const Json& name, const std::string& key, TensorSpec& spec) {
  const auto* const found = std::ranges::find(domain_names, squashed(name.text(key)));
  if (found == domain_names.end())
    name.fail(key, fmt::format("unknown domain '{}'; use {}", name.text(key), fmt::join(domain_names, ", ")));
  spec.traits.domain = static_cast<InputDomain>(found - domain_names.begin());
  if (const std::optional<std::string_view> lack = spec.traits.misfit(spec.tensor))
    name.fail(key, fmt::format("the domain {} needs {}", *found, *lack));
  if (spec.range && spec.traits.domain != InputDomain::symmetric)
    name.fail(key, fmt::format(R"(the domain {} chooses the values, so leave "range" out)", *found));
  if (spec.tensor && !spec.traits.is_in_domain(spec.tensor))
    name.fail(key, fmt::format("the data is not in the domain {}", *found));
}

TensorSpec read_object(const Json& json, const std::string& key, std::optional<InputKind> kind,
                       const TensorFiles& files, const Sizes& sizes) {
  std::vector<std::string_view> keys{"shape",        "dtype",        "data", "range",  "index_into",
                                     "offsets_into", "on_bad_index", "file", "layout", "domain"};
  keys.insert(keys.end(), sparse_keys.begin(), sparse_keys.end());
  json.allow_only(keys, key);
  if (json.given("format") != nullptr)
    json.fail(key + ".format",
              "only an input is sparse; write a result or its dy as the dense array, and a gradient as the "
              "stored values");
  for (const std::string_view name : sparse_keys) {
    if (json.given(name) != nullptr)
      json.fail(key, fmt::format(R"("{}" needs a "format", such as coo)", name));
  }
  TensorSpec spec;
  spec.index_rule = read_index_rule(json, key, sizes);
  if (spec.index_rule) kind = kind.value_or(InputKind::integer);
  std::optional<DType> dtype;
  if (const Json* name = json.find("dtype")) {
    dtype = parse_complex_dtype(name->text(key + ".dtype"));
    spec.traits.is_complex = dtype.has_value();
    if (!dtype) dtype = parse_dtype(name->text(key));
    if (!dtype) {
      name->fail(key + ".dtype",
                 fmt::format("unknown dtype '{}'; use float64, float32, float16, bfloat16, "
                             "complex128, complex64, int8, uint8, int16, int32, uint32, int64 or bool",
                             name->text(key)));
    }
  }
  if (const Json* layout = json.find("layout")) spec.layout = read_layout(*layout, key + ".layout");
  const Json* const given_shape = json.find("shape");
  const Json* const data = json.find("data");
  const Json* const file = json.find("file");
  const Shape written = given_shape != nullptr ? read_shape(*given_shape, key + ".shape", sizes) : Shape();
  const Shape shape = spec.traits.is_complex ? written + Shape{2} : written;
  if (data != nullptr && file != nullptr) json.fail(key, R"(give "data" or "file", not both)");

  if (file != nullptr) {
    const auto [stored, is_complex] = read_npy(*file, key + ".file", files);
    if (dtype && is_complex != spec.traits.is_complex)
      json.fail(key, fmt::format("the file holds {} numbers, and the dtype does not",
                                 is_complex ? "complex" : "real"));
    spec.traits.is_complex = is_complex;
    if (given_shape != nullptr && written != spec.traits.shape_of(stored))
      json.fail(key,
                fmt::format("the shape is {}, but the file holds {}", written, spec.traits.shape_of(stored)));
    spec.tensor = stored.converted_to(
        dtype.value_or(kind == InputKind::real && !stored.is_float() ? DType::float64 : stored.dtype()));
  } else if (data != nullptr) {
    const Numbers numbers(*data, key + ".data");
    const Shape implied =
        spec.traits.is_complex ? shape_of_pairs(numbers.shape, *data, key + ".data") : numbers.shape;
    const bool flat = numbers.shape.rank() <= 1 && std::ssize(numbers.leaves) == shape.size();
    if (given_shape != nullptr && !flat && numbers.shape != shape && implied != shape) {
      data->fail(key + ".data",
                 fmt::format("the shape {} needs {} values, but the data has {}, in the shape {}", written,
                             shape.size(), numbers.leaves.size(), numbers.shape));
    }
    spec.tensor =
        numbers.to_tensor(given_shape != nullptr ? shape : implied,
                          dtype.value_or(widest(kind.value_or(numbers.written_kind()))), key + ".data");
  } else {
    if (given_shape == nullptr) json.fail(key, R"(a tensor needs a "shape", "data" or a "file")");
    charge_elements(shape);
    spec.tensor = Tensor::placeholder(shape, dtype.value_or(widest(kind.value_or(InputKind::real))));
  }
  if (const Json* range = json.find("range")) {
    check_range(*range, key + ".range", spec.tensor.dtype());
    spec.range = *range;
    spec.traits.range = {range->array(key)[0].number(key), range->array(key)[1].number(key)};
  }
  spec.is_dtype_given = dtype || file != nullptr;
  spec.traits.is_drawn = file == nullptr && data == nullptr;
  if (const Json* domain = json.given("domain")) read_domain(*domain, key + ".domain", spec);
  if (spec.index_rule) check_index_rule(spec, json, key);
  return spec;
}

Tensor integers_between(const Tensor& placeholder, Index low, Index high, const ValueRule& rule, Draw& draw) {
  Index span = 0;
  if (__builtin_sub_overflow(high, low, &span) || span == INT64_MAX) span = INT64_MAX - 1;
  ValueRule shifted = rule;
  const std::vector<Index> bounds(rule.bounds ? std::max(rule.bounds->rank(), 1) : 1, span + 1);
  shifted.bounds = Shape(bounds);
  Tensor tensor = generate_values(placeholder.converted_to(DType::int64), shifted, ValueStyle::plain, draw);
  for (Index& value : tensor.writable_integers()) value += low;
  return tensor.converted_to(placeholder.dtype());
}

}  // namespace

Shape read_shape(const Json& json, const std::string& key, const Sizes& sizes) {
  Shape shape;
  for (const Json& size : json.array(key))
    shape.push_back(size.is_text() ? SizeExpression(size, key).value(sizes) : size.integer(key));
  return shape;
}

TensorSpec read_tensor(const Json& json, const std::string& key, std::optional<InputKind> kind,
                       const TensorFiles& files, const Sizes& sizes) {
  try {
    if (json.is_object()) return read_object(json, key, kind, files, sizes);
    const Numbers numbers(json, key);
    TensorSpec spec;
    spec.tensor = numbers.to_tensor(numbers.shape, widest(kind.value_or(numbers.written_kind())), key);
    return spec;
  } catch (const OpError& error) {
    json.fail(key, error.what());
  }
}

Tensor fill_tensor(const TensorSpec& spec, ValueRule rule, std::uint64_t seed, ValueStyle style) {
  Draw draw(seed);
  const Shape& shape = spec.tensor.shape();
  if (spec.layout == Layout::broadcast && spec.traits.shape_of(spec.tensor).rank() > 0 && shape[0] > 1 &&
      !spec.traits.domain && !(spec.index_rule && spec.index_rule->is_offsets())) {
    TensorSpec row = spec;
    row.tensor = Tensor::placeholder(shape.with(0, 1), spec.tensor.dtype());
    return broadcast_to(fill_tensor(row, rule, seed, style), shape);
  }
  if (spec.index_rule) return draw_valid(spec.tensor, *spec.index_rule, draw);
  if (spec.range) {
    const Json::Array& ends = spec.range->array("range");
    if (!spec.tensor.is_float())
      return integers_between(spec.tensor, ends[0].integer("range"), ends[1].integer("range"), rule, draw);
    rule.domain = {.low = ends[0].number("range"), .high = ends[1].number("range")};
  }
  return spec.traits.moved_into_domain(generate_values(spec.tensor, rule, style, draw));
}

}  // namespace gradcheck
