#pragma once

#include <list>

#include "checkers/targets/include/gradcheck_plugin.h"
#include "checkers/targets/plugin/kernel_buffer.h"
#include "checkers/targets/target.h"

namespace gradcheck {

constexpr std::int32_t plugin_dtype(DType dtype) { return 1 << static_cast<int>(dtype); }

/// A plugin's kernel, with the traits that it declares: all zeros if it declares none.
struct Kernel : gradcheck_kernel {
  gradcheck_traits traits;

  [[nodiscard]] bool has(std::uint32_t flag) const { return (traits.flags & flag) != 0; }
};

/// One node's arguments as a plugin sees them, in buffers of their own.
class KernelCall {
 public:
  KernelCall(const Kernel& kernel, const Node& node, Tensors arguments, Placement placement,
             const FarRows* far = nullptr);
  ~KernelCall();
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;

  /// Sizes the outputs. It must succeed before anything else is called.
  std::optional<Failure> describe_outputs();
  std::optional<Failure> forward();
  /// Fills the outputs with zeros, in place of a forward pass.
  void skip_forward();
  /// Each call has new buffers for dy and the gradients. For a kernel that adds into its gradients, they
  /// start at `start`.
  std::optional<Failure> backward(const Tensors& dys, const std::vector<bool>& wanted, double start = 0);

  /// Forward mode, with a tangent for each argument. An absent one is zeros.
  std::optional<Failure> push_forward(const Tensors& tangents);
  [[nodiscard]] Tensors outputs() const;
  [[nodiscard]] Tensors output_tangents() const;
  /// Absent unless it was wanted.
  [[nodiscard]] Tensor gradient(std::size_t argument) const;
  /// The parameters, and `dy`, whose memory the kernel changed.
  [[nodiscard]] std::vector<std::string> mutated() const;
  [[nodiscard]] bool has_touched_other_rows() const {
    return std::ranges::any_of(buffers_, &KernelBuffer::is_lead_touched);
  }
  [[nodiscard]] const gradcheck_call& raw() const { return state_.call; }

 private:
  static void* allocate_saved(gradcheck_call_state* state, std::size_t bytes);
  gradcheck_tensor unset(const char* role, const char* name, const Shape& shape, DType dtype);
  gradcheck_tensor holding(const char* role, const char* name, const Tensor& values);
  gradcheck_tensor poisoned(const char* role, const char* name, const Shape& shape, DType dtype);
  /// The rows before those that are held, if the name is that of a far table.
  [[nodiscard]] Index rows_before(std::string_view name) const;
  /// Shows the kernel each far table whole, or with -1, undoes that.
  void extend_tables(Index direction);
  std::optional<Failure> invoke(gradcheck_function function, const char* function_name, Failure::Kind kind);
  [[nodiscard]] std::optional<Failure> find_unwritten(const std::vector<gradcheck_tensor>& tensors,
                                                      Failure::Kind kind, std::string_view prefix) const;

  const Kernel& kernel_;
  const Node& node_;
  Tensors arguments_;
  Tensors dy_values_;
  Placement placement_;
  const FarRows* far_;
  Index skipped_rows_ = 0;
  std::list<KernelBuffer> buffers_;
  std::list<std::vector<std::int64_t>> attribute_integers_;
  std::vector<gradcheck_attr> attributes_;
  std::vector<gradcheck_tensor> inputs_, outputs_, dys_, gradients_, output_tangents_;
  gradcheck_call_state state_{};
  bool has_saved_ = false;
  bool needs_release_ = false;
};

}  // namespace gradcheck
