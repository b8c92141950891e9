#include "checkers/targets/plugin/kernel_call.h"

#include <bit>
#include <cstring>

#include "checkers/case/reference.h"
#include "checkers/io/binary_tensor.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

/// Repeated, these bytes are a NaN of every float dtype that no computation makes. Adding to it keeps it.
constexpr std::array<unsigned char, 2> poison{0xfd, 0x7f};

DType dtype_of(const gradcheck_tensor& tensor) {
  require(tensor.dtype > 0 && tensor.dtype <= GRADCHECK_BOOL &&
              std::has_single_bit(static_cast<unsigned>(tensor.dtype)),
          "{} is not a dtype", tensor.dtype);
  return static_cast<DType>(std::countr_zero(static_cast<unsigned>(tensor.dtype)));
}

Shape shape_of(const gradcheck_tensor& tensor) {
  require(tensor.rank >= 0 && tensor.rank <= max_rank, "{} is not a rank", tensor.rank);
  return Shape(std::span(tensor.shape, tensor.rank));
}

Tensor read_back(const gradcheck_tensor& tensor) {
  return tensor.data == nullptr ? Tensor() : unpack(tensor.data, shape_of(tensor), dtype_of(tensor));
}

void flatten(const Attribute& attribute, bool nested, std::vector<std::int64_t>& integers) {
  if (const auto* integer = attribute.as<Index>()) integers.push_back(*integer);
  if (const auto* flag = attribute.as<bool>()) integers.push_back(*flag ? 1 : 0);
  if (nested && attribute.is_null()) integers.push_back(INT64_MIN);
  if (const auto* list = attribute.as<Attribute::List>()) {
    for (const Attribute& item : *list) flatten(item, true, integers);
  }
}

std::optional<Failure> find_unwritten(const std::vector<gradcheck_tensor>& tensors, Failure::Kind kind,
                                      std::string_view prefix) {
  for (const gradcheck_tensor& tensor : tensors) {
    if (tensor.data == nullptr || dtype_of(tensor) == DType::boolean) continue;
    const auto bytes = static_cast<Index>(byte_size(dtype_of(tensor)));
    for (Index i = 0; i < tensor.size; ++i) {
      const unsigned char* const element = static_cast<const unsigned char*>(tensor.data) + i * bytes;
      Index same = 0;
      while (same < bytes && element[same] == poison[same % 2]) ++same;
      if (same < bytes) continue;
      return Failure{kind,
                     fmt::format("{}{}{} was never written, or was added to without being set to zero first",
                                 prefix, tensor.name, bracketed(shape_of(tensor).coordinates(i)))};
    }
  }
  return std::nullopt;
}

}  // namespace

KernelCall::KernelCall(const gradcheck_kernel& kernel, const Node& node, Tensors arguments,
                       Placement placement)
    : kernel_(kernel), node_(node), arguments_(std::move(arguments)), placement_(placement) {
  for (std::size_t k = 0; k < arguments_.size(); ++k)
    inputs_.push_back(holding(node.arguments[k].parameter.c_str(), arguments_[k]));
  for (const auto& entry : node.attributes) {
    std::vector<std::int64_t>& integers = attribute_integers_.emplace_back();
    flatten(entry.second, false, integers);
    const auto* text = entry.second.as<std::string>();
    const auto* real = entry.second.as<double>();
    const bool is_scalar = integers.size() == 1 && entry.second.as<Attribute::List>() == nullptr;
    attributes_.push_back({entry.first.c_str(), text != nullptr ? text->c_str() : nullptr,
                           real != nullptr ? *real : static_cast<double>(is_scalar ? integers[0] : 0),
                           integers.data(), std::ssize(integers)});
  }
  call_.inputs = inputs_.data();
  call_.input_count = static_cast<std::int32_t>(inputs_.size());
  call_.attrs = attributes_.data();
  call_.attr_count = static_cast<std::int32_t>(attributes_.size());
}

gradcheck_tensor KernelCall::poisoned(const char* name, const Shape& shape, DType dtype) {
  charge_elements(shape);
  const std::size_t bytes = shape.size() * byte_size(dtype);
  char* const data = buffers_.emplace_back(bytes, placement_).data();
  for (std::size_t i = 0; i < bytes; ++i) data[i] = static_cast<char>(poison[i % 2]);
  gradcheck_tensor tensor{name, data, plugin_dtype(dtype), shape.rank(), {}, shape.size()};
  std::ranges::copy(shape, tensor.shape);
  return tensor;
}

gradcheck_tensor KernelCall::holding(const char* name, const Tensor& values) {
  const gradcheck_tensor tensor = poisoned(name, values.shape(), values.dtype());
  pack(values, tensor.data);
  return tensor;
}

std::optional<Failure> KernelCall::invoke(gradcheck_function function, Failure::Kind kind) {
  call_.error = nullptr;
  const int status = function(&call_);
  if (status == GRADCHECK_OK) return std::nullopt;
  return Failure{status == GRADCHECK_UNSUPPORTED ? Failure::Kind::unsupported : kind,
                 call_.error != nullptr ? call_.error : fmt::format("the kernel returned {}", status)};
}

std::optional<Failure> KernelCall::describe_outputs() {
  try {
    if (const Op* op = node_.reference) {
      const auto first_float = std::ranges::find_if(arguments_, &Tensor::is_float);
      for (const Tensor& output : op->run(Call(op->signature, arguments_, node_.attributes,
                                               node_.op == "slice" ? IndexMode::clamp : IndexMode::drop))) {
        outputs_.push_back(
            poisoned("y", output.shape(), output.is_float() ? first_float->dtype() : output.dtype()));
      }
    } else {
      std::array<gradcheck_tensor, GRADCHECK_MAX_OUTPUTS> described{};
      if (!inputs_.empty()) described[0] = inputs_[0];
      call_.outputs = described.data();
      call_.output_count = 1;
      std::optional<Failure> failure = kernel_.describe_outputs != nullptr
                                           ? invoke(kernel_.describe_outputs, Failure::Kind::forward_threw)
                                           : std::nullopt;
      call_.outputs = nullptr;
      if (failure) return failure;
      require(call_.output_count >= 0 && call_.output_count <= GRADCHECK_MAX_OUTPUTS,
              "{} is not a number of outputs", call_.output_count);
      for (int k = 0; k < call_.output_count; ++k)
        outputs_.push_back(poisoned("y", shape_of(described[k]), dtype_of(described[k])));
    }
  } catch (const OpError& error) {
    return Failure{
        Failure::Kind::unsupported,
        fmt::format("the outputs have no shape, so the kernel cannot be called: {}", error.what())};
  }
  call_.outputs = outputs_.data();
  call_.output_count = static_cast<std::int32_t>(outputs_.size());
  return std::nullopt;
}

std::optional<Failure> KernelCall::forward() {
  const std::optional<Failure> failure = invoke(kernel_.forward, Failure::Kind::forward_threw);
  return failure ? failure : find_unwritten(outputs_, Failure::Kind::unwritten_output, "");
}

void KernelCall::skip_forward() {
  for (const gradcheck_tensor& output : outputs_)
    std::memset(output.data, 0, output.size * byte_size(dtype_of(output)));
}

std::optional<Failure> KernelCall::backward(const Tensors& dys, const std::vector<bool>& wanted) {
  if (kernel_.backward == nullptr)
    return Failure{Failure::Kind::no_gradient,
                   fmt::format("the kernel {} has no backward function", kernel_.name)};
  for (std::size_t k = 0; k < outputs_.size(); ++k) {
    const DType dtype = dtype_of(outputs_[k]);
    const Tensor dy = dys[k] ? dys[k].converted_to(dtype) : Tensor::zeros(shape_of(outputs_[k]), dtype);
    dy_values_.push_back(dy);
    dys_.push_back(holding("dy", dy));
    if (!is_float(dtype)) dys_.back().data = nullptr;
  }
  for (std::size_t k = 0; k < inputs_.size(); ++k) {
    gradients_.push_back(wanted[k] ? poisoned(inputs_[k].name, arguments_[k].shape(), arguments_[k].dtype())
                                   : inputs_[k]);
    if (!wanted[k]) gradients_.back().data = nullptr;
  }
  call_.dys = dys_.data();
  call_.grads = gradients_.data();
  const std::optional<Failure> failure = invoke(kernel_.backward, Failure::Kind::gradient_threw);
  return failure ? failure : find_unwritten(gradients_, Failure::Kind::unwritten_gradient, "d");
}

Tensors KernelCall::outputs() const {
  Tensors tensors;
  for (const gradcheck_tensor& output : outputs_) tensors.push_back(read_back(output));
  return tensors;
}

Tensor KernelCall::gradient(std::size_t argument) const { return read_back(gradients_[argument]); }

std::vector<std::string> KernelCall::mutated() const {
  std::vector<std::string> names;
  const auto compare = [&](const std::vector<gradcheck_tensor>& passed, const Tensors& originals) {
    for (std::size_t k = 0; k < passed.size(); ++k) {
      std::string bytes(packed_size(originals[k]), '\0');
      pack(originals[k], bytes.data());
      if (passed[k].data != nullptr && std::memcmp(bytes.data(), passed[k].data, bytes.size()) != 0)
        names.emplace_back(passed[k].name);
    }
  };
  compare(inputs_, arguments_);
  compare(dys_, dy_values_);
  return names;
}

}  // namespace gradcheck
