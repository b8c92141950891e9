#include "checkers/targets/process/wire_format.h"

#include "checkers/io/binary_tensor.h"
#include "checkers/io/json.h"
#include "ops/limits.h"

namespace gradcheck::wire {

JsonOut parse_header(const Frame& frame) {
  // Depth is checked first, as copying or printing a deep value would overflow the stack.
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < frame.header.size(); ++at) {
    const char c = frame.header[at];
    if (c == '\\') ++at;
    if (c == '"') quoted = !quoted;
    if (!quoted) depth += static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}');
    if (depth > 2 * max_json_depth) throw Malformed("the header is nested too deeply");
  }
  JsonOut header = JsonOut::parse(frame.header, nullptr, false);
  if (!header.is_object()) throw Malformed("the header is not a JSON object");
  return header;
}

JsonOut object_for(std::size_t keys) {
  JsonOut object = JsonOut::object();
  object.get_ref<JsonOut::object_t&>().reserve(keys);
  return object;
}

DType dtype_named(const JsonOut& name) {
  const std::optional<DType> dtype = parse_dtype(name.get<std::string>());
  if (!dtype) throw Malformed("unknown dtype " + dump_compact(name));
  return *dtype;
}

Shape shape_from(const JsonOut& sizes) {
  if (!sizes.is_array()) throw Malformed("a shape must be an array");
  Shape shape;
  for (const JsonOut& size : sizes) {
    if (!size.is_number_integer()) throw Malformed("a shape must hold integers");
    shape.push_back(size.get<Index>());
  }
  charge_elements(shape);
  return shape;
}

JsonOut put_tensor(const Tensor& tensor, Payload& payload, bool is_complex) {
  if (!tensor) return nullptr;
  constexpr std::size_t worth_sharing = 4096;
  const std::size_t size = packed_size(tensor);
  const bool is_shared = size >= worth_sharing && size <= payload.shared.size() - payload.shared_used;
  const auto aligned = [](std::size_t bytes) { return (bytes + 7) / 8 * 8; };
  const std::size_t offset = is_shared ? payload.shared_used : aligned(payload.bytes.size());
  JsonOut description = object_for(4);
  if (is_shared) {
    payload.shared_used += aligned(size);
    description["shared"] = true;
  } else {
    payload.bytes.resize(offset + size);
  }
  pack(tensor, (is_shared ? payload.shared.data() : payload.bytes.data()) + offset);
  description["dtype"] = is_complex ? complex_name_of(tensor.dtype()) : name_of(tensor.dtype());
  description["shape"] = tensor.shape().before(tensor.rank() - static_cast<int>(is_complex)).sizes();
  description["offset"] = offset;
  return description;
}

JsonOut put_tensors(const Tensors& tensors, Payload& payload, const std::vector<int>& complex_places) {
  JsonOut descriptions = JsonOut::array();
  for (const Tensor& tensor : tensors)
    descriptions.push_back(
        put_tensor(tensor, payload, std::ranges::count(complex_places, std::ssize(descriptions)) > 0));
  return descriptions;
}

bool is_complex(const JsonOut& description) {
  return description.at("dtype").get_ref<const std::string&>().starts_with("complex");
}

Tensor take_tensor(const JsonOut& description, const Payload& payload) {
  if (description.is_null()) return {};
  Shape shape = shape_from(description.at("shape"));
  const JsonOut& name = description.at("dtype");
  const std::optional<DType> parts =
      is_complex(description) ? parse_complex_dtype(name.get<std::string>()) : std::nullopt;
  if (parts) shape.push_back(2);
  const DType dtype = parts ? *parts : dtype_named(name);
  if (!description.at("offset").is_number_unsigned()) throw Malformed("an offset must be a whole number");
  const auto offset = description.at("offset").get<std::size_t>();
  const std::span<const char> bytes =
      description.contains("shared") ? std::span<const char>(payload.shared) : std::span(payload.bytes);
  if (offset > bytes.size() || shape.size() * byte_size(dtype) > bytes.size() - offset) {
    throw Malformed(fmt::format("a tensor of shape {} runs past the end of the payload", shape));
  }
  return unpack(bytes.data() + offset, shape, dtype);
}

Tensors take_tensors(const JsonOut& descriptions, const Payload& payload) {
  Tensors tensors;
  for (const JsonOut& description : descriptions) tensors.push_back(take_tensor(description, payload));
  return tensors;
}

}  // namespace gradcheck::wire
