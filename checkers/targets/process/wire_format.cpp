#include "checkers/targets/process/wire_format.h"

#include <charconv>

#include "checkers/io/binary_tensor.h"
#include "checkers/io/json.h"
#include "ops/limits.h"

namespace gradcheck::wire {
namespace {

/// What a tensor's description says.
struct Form {
  std::string_view dtype;
  Shape shape = {};
  std::size_t offset = 0;
  bool is_shared = false;
};

DType known_dtype(std::string_view name) {
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) throw Malformed("unknown dtype " + dump_compact(name));
  return *dtype;
}

Form form_in_object(const JsonOut& description) {
  const Shape shape = shape_from(description.at("shape"));
  if (!description.at("offset").is_number_unsigned()) throw Malformed("an offset must be a whole number");
  return {description.at("dtype").get_ref<const std::string&>(), shape,
          description.at("offset").get<std::size_t>()};
}

/// `float64 3 4@96`
Form form_in_text(std::string_view text) {
  Form form{text.substr(0, text.find_first_of(" @#"))};
  const char* const end = text.data() + text.size();
  for (const char* at = text.data() + form.dtype.size(); at != end;) {
    Index number = 0;
    const auto [next, error] = std::from_chars(at + 1, end, number);
    if (error != std::errc() || number < 0) break;
    if (next == end && (*at == '@' || *at == '#')) {
      charge_elements(form.shape);
      form.offset = number;
      form.is_shared = *at == '#';
      return form;
    }
    if (*at != ' ') break;
    form.shape.push_back(number);
    at = next;
  }
  throw Malformed("a tensor is described as " + dump_compact(text));
}

}  // namespace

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
  // As bytes, which no other unit parses: the linker would pick its parser, however little optimised.
  const auto* const bytes = reinterpret_cast<const unsigned char*>(frame.header.data());
  JsonOut header = JsonOut::parse(bytes, bytes + frame.header.size(), nullptr, false);
  if (!header.is_object()) throw Malformed("the header is not a JSON object");
  return header;
}

JsonOut object_for(std::size_t keys) {
  JsonOut object = JsonOut::object();
  object.get_ref<JsonOut::object_t&>().reserve(keys);
  return object;
}

DType dtype_named(const JsonOut& name) { return known_dtype(name.get<std::string>()); }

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
  if (is_shared) {
    payload.shared_used += aligned(size);
  } else {
    payload.bytes.resize(offset + size);
  }
  pack(tensor, (is_shared ? payload.shared.data() : payload.bytes.data()) + offset);
  const std::string_view dtype = is_complex ? complex_name_of(tensor.dtype()) : name_of(tensor.dtype());
  const Shape shape = tensor.shape().before(tensor.rank() - static_cast<int>(is_complex));
  if (payload.is_terse) {
    std::string text(dtype);
    for (int axis = 0; axis < shape.rank(); ++axis) text.append(" ").append(std::to_string(shape[axis]));
    return text.append(is_shared ? "#" : "@").append(std::to_string(offset));
  }
  JsonOut description = object_for(3);
  description["dtype"] = dtype;
  description["shape"] = shape.sizes();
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
  return (description.is_string() ? description : description.at("dtype"))
      .get_ref<const std::string&>()
      .starts_with("complex");
}

Tensor take_tensor(const JsonOut& description, const Payload& payload) {
  if (description.is_null()) return {};
  Form form = description.is_string() ? form_in_text(description.get_ref<const std::string&>())
                                      : form_in_object(description);
  const std::optional<DType> parts = is_complex(description) ? parse_complex_dtype(form.dtype) : std::nullopt;
  if (parts) form.shape.push_back(2);
  const DType dtype = parts ? *parts : known_dtype(form.dtype);
  const std::span<const char> bytes =
      form.is_shared ? std::span<const char>(payload.shared) : std::span(payload.bytes);
  if (form.offset > bytes.size() || form.shape.size() * byte_size(dtype) > bytes.size() - form.offset) {
    throw Malformed(fmt::format("a tensor of shape {} runs past the end of the payload", form.shape));
  }
  return unpack(bytes.data() + form.offset, form.shape, dtype);
}

Tensors take_tensors(const JsonOut& descriptions, const Payload& payload) {
  Tensors tensors;
  for (const JsonOut& description : descriptions) tensors.push_back(take_tensor(description, payload));
  return tensors;
}

}  // namespace gradcheck::wire
