#include "checkers/targets/plugin/kernel_call.h"

#include <bit>
#include <csignal>
#include <cstring>

#include "checkers/case/reference.h"
#include "checkers/io/binary_tensor.h"
#include "checkers/targets/plugin/abort_trap.h"
#include "checkers/targets/plugin/crash_report.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

DType dtype_of(const gradcheck_tensor& tensor) {
  require(tensor.dtype > 0 && tensor.dtype <= GRADCHECK_UINT32 &&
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

bool still_holds(const void* memory, const Tensor& original) {
  const std::size_t size = packed_size(original);
  if (size == 0) return true;
  if (original.dtype() == DType::float64) return std::memcmp(original.floats().data(), memory, size) == 0;
  std::string bytes(size, '\0');
  pack(original, bytes.data());
  return std::memcmp(bytes.data(), memory, size) == 0;
}

void flatten(const Attribute& attribute, bool nested, std::vector<std::int64_t>& integers) {
  if (const auto* integer = attribute.as<Index>()) integers.push_back(*integer);
  if (const auto* flag = attribute.as<bool>()) integers.push_back(*flag ? 1 : 0);
  if (nested && attribute.is_null()) integers.push_back(INT64_MIN);
  if (const auto* list = attribute.as<Attribute::List>()) {
    for (const Attribute& item : *list) flatten(item, true, integers);
  }
}

}  // namespace

KernelCall::KernelCall(const Kernel& kernel, const Node& node, Tensors arguments, Placement placement,
                       const FarRows* far)
    : kernel_(kernel), node_(node), arguments_(std::move(arguments)), placement_(placement), far_(far) {
  for (std::size_t k = 0; far != nullptr && k < arguments_.size(); ++k) {
    if (std::ranges::count(far->tables, node.arguments[k].parameter) == 0) continue;
    constexpr Index watched_rows = 256;
    skipped_rows_ = far->rows - arguments_[k].shape()[0];
    if (placement == Placement::after_watched_rows) skipped_rows_ = std::min(skipped_rows_, watched_rows);
  }
  for (std::size_t k = 0; far != nullptr && k < arguments_.size(); ++k) {
    if (std::ranges::count(far->indices, node.arguments[k].parameter) == 0) continue;
    arguments_[k] = arguments_[k].copy();
    for (Index& index : arguments_[k].writable_integers()) index += skipped_rows_;
  }
  inputs_.reserve(arguments_.size());
  for (std::size_t k = 0; k < arguments_.size(); ++k) {
    const char* const name = node.arguments[k].parameter.c_str();
    const std::size_t first =
        std::ranges::find(node.arguments, node.arguments[k].slot, &Node::Argument::slot) -
        node.arguments.begin();
    gradcheck_tensor input = first < k && kernel.has(GRADCHECK_WAY_ALIAS)
                                 ? inputs_[first]
                                 : holding("the input ", name, arguments_[k]);
    input.name = name;
    inputs_.push_back(input);
  }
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
  state_.allocate = allocate_saved;
  state_.owner = this;
  state_.call.inputs = inputs_.data();
  state_.call.input_count = static_cast<std::int32_t>(inputs_.size());
  state_.call.attrs = attributes_.data();
  state_.call.attr_count = static_cast<std::int32_t>(attributes_.size());
}

KernelCall::~KernelCall() {
  if (!needs_release_ || kernel_.traits.release == nullptr) return;
  const RunningKernel running(kernel_.name, "release");
  kernel_.traits.release(&state_.call);
}

void* KernelCall::allocate_saved(gradcheck_call_state* state, std::size_t bytes) {
  KernelCall& call = *static_cast<KernelCall*>(state->owner);
  call.has_saved_ = true;
  const KernelBuffer& buffer =
      call.buffers_.emplace_back(KernelBuffer::Label{"the saved state", ""}, bytes, call.placement_,
                                 std::max<std::size_t>(call.kernel_.traits.alignment, 1));
  buffer.poison();
  return buffer.data();
}

Index KernelCall::rows_before(std::string_view name) const {
  return far_ != nullptr && std::ranges::count(far_->tables, name) > 0 ? skipped_rows_ : 0;
}

void KernelCall::extend_tables(Index direction) {
  if (far_ == nullptr) return;
  for (std::vector<gradcheck_tensor>* const tensors : {&inputs_, &gradients_}) {
    for (gradcheck_tensor& table : *tensors) {
      const Index rows = direction * rows_before(table.name);
      if (rows == 0) continue;
      const Index elements = table.size / table.shape[0] * rows;
      table.shape[0] += rows;
      table.size += elements;
      if (table.data != nullptr)
        table.data =
            static_cast<char*>(table.data) - elements * static_cast<Index>(byte_size(dtype_of(table)));
    }
  }
}

gradcheck_tensor KernelCall::unset(const char* role, const char* name, const Shape& shape, DType dtype) {
  charge_elements(shape);
  const Index lead =
      rows_before(name) > 0 && shape.rank() > 0 ? rows_before(name) * shape.size(1, shape.rank()) : 0;
  const KernelBuffer& buffer =
      buffers_.emplace_back(KernelBuffer::Label{role, name}, shape.size() * byte_size(dtype), placement_,
                            std::max<std::size_t>(kernel_.traits.alignment, 1), lead * byte_size(dtype));
  gradcheck_tensor tensor{name, buffer.data(), plugin_dtype(dtype), shape.rank(), {}, shape.size()};
  std::ranges::copy(shape, tensor.shape);
  return tensor;
}

gradcheck_tensor KernelCall::poisoned(const char* role, const char* name, const Shape& shape, DType dtype) {
  const gradcheck_tensor tensor = unset(role, name, shape, dtype);
  buffers_.back().poison();
  return tensor;
}

gradcheck_tensor KernelCall::holding(const char* role, const char* name, const Tensor& values) {
  const gradcheck_tensor tensor = unset(role, name, values.shape(), values.dtype());
  pack(values, tensor.data);
  return tensor;
}

std::optional<Failure> KernelCall::find_unwritten(const std::vector<gradcheck_tensor>& tensors,
                                                  Failure::Kind kind, std::string_view prefix) const {
  for (const gradcheck_tensor& tensor : tensors) {
    if (tensor.data == nullptr || (!is_float(dtype_of(tensor)) && byte_size(dtype_of(tensor)) < 4)) continue;
    const auto buffer = std::ranges::find(buffers_, tensor.data, &KernelBuffer::data);
    const Index element = buffer != buffers_.end() ? buffer->find_poison(byte_size(dtype_of(tensor))) : -1;
    if (element < 0) continue;
    return Failure{
        kind, fmt::format("{}{}{} was never written, or was added to without being set to zero first", prefix,
                          tensor.name, bracketed(shape_of(tensor).coordinates(element)))};
  }
  return std::nullopt;
}

std::optional<Failure> KernelCall::invoke(gradcheck_function function, const char* function_name,
                                          Failure::Kind kind) {
  bool lacks_a_gradient = false;
  for (std::size_t k = 0; k < gradients_.size(); ++k)
    lacks_a_gradient = lacks_a_gradient || (arguments_[k].is_float() && gradients_[k].data == nullptr);
  const RunningKernel running(kernel_.name, function_name, lacks_a_gradient);
  state_.call.error = nullptr;
  std::optional<int> status;
  extend_tables(1);
  const auto retract = [](KernelCall* call) { call->extend_tables(-1); };
  const std::unique_ptr<KernelCall, decltype(retract)> undo(this);
  try {
    status = kernel_.has(GRADCHECK_ABORTS_TO_REJECT) ? call_trapping_abort(function, &state_.call)
                                                     : function(&state_.call);
  } catch (const std::exception& error) {
    return Failure{kind, fmt::format("the kernel threw a C++ exception: {}", error.what())};
  } catch (...) {
    return Failure{kind, "the kernel threw a C++ exception that is no std::exception"};
  }
  for (const KernelBuffer& buffer : buffers_) {
    // It would have hit the guard but for the alignment, and is reported in the same way.
    if (const char* stray = buffer.find_overrun()) {
      report_stray_access(stray);
      std::signal(SIGSEGV, SIG_DFL);
      std::raise(SIGSEGV);
    }
  }
  if (!status) return Failure{kind, "the kernel called abort()"};
  if (status == GRADCHECK_OK) return std::nullopt;
  return Failure{
      status == GRADCHECK_UNSUPPORTED ? Failure::Kind::unsupported : kind,
      state_.call.error != nullptr ? state_.call.error : fmt::format("the kernel returned {}", *status)};
}

std::optional<Failure> KernelCall::describe_outputs() {
  try {
    if (const Op* op = node_.reference) {
      const auto first_float = std::ranges::find_if(arguments_, &Tensor::is_float);
      for (const Tensor& output : op->run(Call(op->signature, arguments_, node_.attributes,
                                               node_.op == "slice" ? IndexMode::clamp : IndexMode::drop))) {
        outputs_.push_back(poisoned("the output ", "y", output.shape(),
                                    output.is_float() ? first_float->dtype() : output.dtype()));
      }
    } else {
      std::array<gradcheck_tensor, GRADCHECK_MAX_OUTPUTS> described{};
      if (!inputs_.empty()) described[0] = inputs_[0];
      state_.call.outputs = described.data();
      state_.call.output_count = 1;
      std::optional<Failure> failure =
          kernel_.describe_outputs != nullptr
              ? invoke(kernel_.describe_outputs, "describe_outputs", Failure::Kind::forward_threw)
              : std::nullopt;
      state_.call.outputs = nullptr;
      if (failure) return failure;
      require(state_.call.output_count >= 0 && state_.call.output_count <= GRADCHECK_MAX_OUTPUTS,
              "{} is not a number of outputs", state_.call.output_count);
      // An output as long as a far table would have to be written whole.
      for (int k = 0; far_ != nullptr && k < state_.call.output_count; ++k) {
        const bool is_a_table = rows_before(described[k].name != nullptr ? described[k].name : "") > 0 &&
                                kernel_.describe_outputs == nullptr;
        if (is_a_table || std::ranges::count(shape_of(described[k]), far_->rows) > 0)
          return Failure{Failure::Kind::unsupported,
                         "offsets past 2^31 were not tried, as an output is as long as the table"};
      }
      for (int k = 0; k < state_.call.output_count; ++k)
        outputs_.push_back(poisoned("the output ", "y", shape_of(described[k]), dtype_of(described[k])));
    }
  } catch (const OpError& error) {
    return Failure{
        Failure::Kind::unsupported,
        fmt::format("the outputs have no shape, so the kernel cannot be called: {}", error.what())};
  }
  state_.call.outputs = outputs_.data();
  state_.call.output_count = static_cast<std::int32_t>(outputs_.size());
  return std::nullopt;
}

std::optional<Failure> KernelCall::forward() {
  needs_release_ = true;
  const std::optional<Failure> failure = invoke(kernel_.forward, "forward", Failure::Kind::forward_threw);
  if (has_saved_ && !kernel_.has(GRADCHECK_SAVES_STATE))
    return Failure{Failure::Kind::unsupported,
                   "the kernel calls gradcheck_save(), so its traits need GRADCHECK_SAVES_STATE"};
  return failure ? failure : find_unwritten(outputs_, Failure::Kind::unwritten_output, "");
}

void KernelCall::skip_forward() {
  for (const gradcheck_tensor& output : outputs_)
    std::memset(output.data, 0, output.size * byte_size(dtype_of(output)));
}

std::optional<Failure> KernelCall::backward(const Tensors& dys, const std::vector<bool>& wanted,
                                            double start) {
  if (kernel_.backward == nullptr)
    return Failure{Failure::Kind::no_gradient,
                   fmt::format("the kernel {} has no backward function", kernel_.name)};
  gradients_.reserve(inputs_.size());
  dy_values_.clear();
  dys_.clear();
  gradients_.clear();
  for (std::size_t k = 0; k < outputs_.size(); ++k) {
    const DType dtype = dtype_of(outputs_[k]);
    const Tensor dy = dys[k] ? dys[k].converted_to(dtype) : Tensor::zeros(shape_of(outputs_[k]), dtype);
    dy_values_.push_back(dy);
    dys_.push_back(holding("the upstream gradient ", "dy", dy));
    if (!is_float(dtype)) dys_.back().data = nullptr;
  }
  for (std::size_t k = 0; k < inputs_.size(); ++k) {
    const char* const role = "the gradient of ";
    const Tensor& input = arguments_[k];
    if (!wanted[k] && !(input.is_float() && kernel_.has(GRADCHECK_WRITES_ALL_GRADIENTS))) {
      gradients_.emplace_back(inputs_[k]).data = nullptr;
    } else if (kernel_.has(GRADCHECK_ADDS_GRADIENTS)) {
      gradients_.push_back(
          holding(role, inputs_[k].name, Tensor::filled(input.shape(), start, input.dtype())));
    } else {
      gradients_.push_back(poisoned(role, inputs_[k].name, input.shape(), input.dtype()));
    }
  }
  state_.call.dys = dys_.data();
  state_.call.grads = gradients_.data();
  const std::optional<Failure> failure = invoke(kernel_.backward, "backward", Failure::Kind::gradient_threw);
  return failure ? failure : find_unwritten(gradients_, Failure::Kind::unwritten_gradient, "d");
}

std::optional<Failure> KernelCall::push_forward(const Tensors& tangents) {
  for (std::size_t k = 0; k < inputs_.size(); ++k) {
    const Tensor& input = arguments_[k];
    const Tensor tangent =
        tangents[k] ? tangents[k].converted_to(input.dtype()) : Tensor::zeros(input.shape(), input.dtype());
    gradients_.push_back(holding("the tangent of ", inputs_[k].name, tangent));
    if (!input.is_float()) gradients_.back().data = nullptr;
  }
  for (const gradcheck_tensor& output : outputs_) {
    output_tangents_.push_back(poisoned("the tangent of ", "y", shape_of(output), dtype_of(output)));
    if (!is_float(dtype_of(output))) output_tangents_.back().data = nullptr;
  }
  state_.call.grads = gradients_.data();
  state_.call.dys = output_tangents_.data();
  const std::optional<Failure> failure = invoke(kernel_.traits.jvp, "jvp", Failure::Kind::gradient_threw);
  return failure ? failure
                 : find_unwritten(output_tangents_, Failure::Kind::unwritten_gradient, "the tangent of ");
}

Tensors KernelCall::output_tangents() const {
  Tensors tensors;
  std::ranges::transform(output_tangents_, std::back_inserter(tensors), read_back);
  return tensors;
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
      if (passed[k].data != nullptr && !still_holds(passed[k].data, originals[k]))
        names.emplace_back(passed[k].name);
    }
  };
  compare(inputs_, arguments_);
  compare(dys_, dy_values_);
  return names;
}

}  // namespace gradcheck
