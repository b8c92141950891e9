#include "checkers/targets/plugin/kernel_target.h"

#include <bit>

#include "checkers/case/reference.h"
#include "checkers/targets/plugin/kernel_script.h"

namespace gradcheck {
namespace {

OpSupport support_of(const gradcheck_kernel& kernel) {
  using enum IndexPolicy;
  constexpr std::array<IndexPolicy, 5> policies{raise, wrap, clamp, drop, undefined};
  if (kernel.index_policy < 0 || kernel.index_policy >= std::ssize(policies)) {
    throw TargetUnavailable(
        fmt::format("the kernel {} has the unknown index policy {}", kernel.name, kernel.index_policy));
  }
  const IndexPolicy policy = policies[kernel.index_policy];
  OpSupport support{kernel.name, true, {}, {policy}, {policy == wrap ? raise : policy}, Ways()};
  for (int bit = 0; bit <= static_cast<int>(DType::uint32); ++bit) {
    if ((kernel.dtypes >> bit & 1) != 0) support.dtypes.push_back(static_cast<DType>(bit));
  }
  if (support.dtypes.empty())
    throw TargetUnavailable(fmt::format("the kernel {} lists no dtype", kernel.name));
  return support;
}

}  // namespace

KernelTarget::KernelTarget(const Plugin& plugin, std::vector<Placement> placements)
    : placements_(std::move(placements)), file_name_(plugin.file_name) {
  const gradcheck_plugin* const listed = plugin.kernels;
  if (listed == nullptr) throw TargetUnavailable("gradcheck_get_plugin() returned null");
  if (listed->abi_version < 1 || listed->abi_version > GRADCHECK_ABI_VERSION) {
    throw TargetUnavailable(fmt::format(
        "the plugin was built for ABI version {}, and this gradcheck has versions 1 to {}; rebuild it "
        "with the matching gradcheck_plugin.h",
        listed->abi_version, GRADCHECK_ABI_VERSION));
  }
  using enum DType;
  info_.name = "plugin";
  info_.version = listed->version != nullptr && *listed->version != 0 ? listed->version : file_name_;
  info_.dtypes = {float64, float32, float16, bfloat16, int32, int64, boolean, int8, uint8, int16, uint32};
  info_.unsafe_memory = info_.standalone_backward = info_.reserves_rows = true;
  for (int k = 0; k < listed->kernel_count; ++k) {
    const gradcheck_kernel& kernel = listed->kernels[k];
    if (kernel.name == nullptr || kernel.forward == nullptr)
      throw TargetUnavailable(fmt::format("kernel {} lacks a name or a forward function", k));
    if (!kernels_.emplace(kernel.name, Kernel{kernel, {}}).second)
      throw TargetUnavailable(fmt::format("the kernel {} is listed twice", kernel.name));
    info_.ops[kernel.name] = support_of(kernel);
  }
  for (int k = 0; plugin.traits != nullptr && k < plugin.traits->count; ++k) adopt(plugin.traits->traits[k]);
}

void KernelTarget::adopt(const gradcheck_traits& traits) {
  constexpr std::uint32_t known_flags = 2 * GRADCHECK_WRITES_ALL_GRADIENTS - 1;
  const std::string name = traits.kernel != nullptr ? traits.kernel : "";
  const auto refuse = [&](const std::string& cause) {
    throw TargetUnavailable(fmt::format("the traits of '{}' {}", name, cause));
  };
  if (!kernels_.contains(name)) refuse("name no kernel of the plugin");
  Kernel& kernel = kernels_.at(name);
  if (kernel.traits.kernel != nullptr) refuse("are listed twice");
  if ((traits.flags & ~known_flags) != 0)
    refuse(fmt::format("have the unknown flags {:#x}", traits.flags & ~known_flags));
  if (std::popcount(traits.alignment) > 1 || traits.alignment > max_kernel_alignment)
    refuse(fmt::format("have the alignment {}, which is no power of two up to {}", traits.alignment,
                       max_kernel_alignment));
  kernel.traits = traits;
  Ways& ways = *info_.ops.at(name).ways;
  if (kernel.has(GRADCHECK_WAY_TWICE)) ways.insert(Way::twice);
  if (kernel.has(GRADCHECK_WAY_INTERLEAVED)) ways.insert(Way::interleaved);
  if (kernel.has(GRADCHECK_WAY_ALIAS)) ways.insert(Way::alias);
  if (traits.jvp != nullptr) ways.insert(Way::forward);
  info_.ways.insert(ways.begin(), ways.end());
}

void KernelTarget::add_oracles(const KernelTarget& wide) {
  for (const auto& [name, kernel] : wide.kernels_) {
    if (kernels_.contains(name) && (kernel.dtypes & GRADCHECK_FLOAT64) != 0)
      wide_kernels_.emplace(name, kernel);
  }
  if (wide_kernels_.size() < kernels_.size())
    throw TargetUnavailable(wide.file_name_ +
                            " lacks a float64 version of some kernel; build it with -DGRADCHECK_WIDE "
                            "-include gradcheck_plugin.h");
  info_.widens = true;
}

Loaded KernelTarget::load(const Case& loaded) {
  case_ = &loaded;
  Loaded result;
  for (const Node& node : loaded.nodes)
    result.calls.push_back("the kernel " + node.op + (file_name_.empty() ? "" : " of " + file_name_));
  return result;
}

Answer KernelTarget::answer(const Request& request, const Query& query, Placement placement) const {
  const Manner& manner = request.manner;
  const bool differentiates = request.order() > 0;
  const bool has_companion = differentiates && manner.companion;
  const Kernels& kernels = info_.widens && !case_->narrow_dtypes.empty() ? wide_kernels_ : kernels_;
  KernelPass own(kernels, *case_, request, placement);
  KernelPass companion(kernels, *case_, request, placement);
  if (has_companion && manner.companion_first) companion.forward(*manner.companion);
  own.forward(query.point);
  if (has_companion && !manner.companion_first) companion.forward(*manner.companion);
  if (request.mode == Mode::pushforward) {
    own.push_forward(query.tangents);
  } else if (differentiates) {
    if (has_companion && manner.companion_first) companion.backward(query.dys);
    own.backward(query.dys);
    if (manner.twice) own.backward(query.dys);
    if (has_companion && !manner.companion_first) companion.backward(query.dys);
    // The answer comes from the last placement, and other points and ways would show nothing new.
    if (placement == placements_.back() && query.point.empty() && !has_companion && !manner.twice)
      own.check_accumulation();
  }
  if (!own.answer.failure) own.answer.mutated = own.mutated();
  return std::move(own.answer);
}

Answer KernelTarget::exercise(const Case& made) const {
  const auto ones_like = [](Tensors outputs) {
    for (Tensor& y : outputs) y = y.is_float() ? Tensor::filled(y.shape(), 1, y.dtype()) : Tensor();
    return outputs;
  };
  if (made.nodes.size() == 1) {
    const Node& node = made.nodes[0];
    KernelCall call(kernels_.at(node.op), node, arguments_of(node, made.inputs), placements_.back());
    Answer answer;
    if ((answer.failure = call.describe_outputs()) || (answer.failure = call.forward())) return answer;
    answer.outputs = call.outputs();
    std::vector<bool> wanted;
    for (const Node::Argument& argument : node.arguments)
      wanted.push_back(std::ranges::count(made.wrt, argument.slot) > 0);
    if (!made.wrt.empty()) answer.failure = call.backward(ones_like(answer.outputs), wanted);
    return answer;
  }
  const Request request{.mode = Mode::pullback, .wrt = made.wrt};
  KernelPass pass(kernels_, made, request, placements_.back());
  pass.forward({});
  if (!made.wrt.empty()) pass.backward(ones_like(pass.answer.outputs));
  return std::move(pass.answer);
}

/// First on a table that is only a little longer, and all there, to see whether the kernel keeps to the rows
/// that the indices name. Only then is an access to another row a stray one.
Answer KernelTarget::answer_for_far_rows(const Request& request, const Query& query) const {
  for (const Placement placement : {Placement::after_watched_rows, Placement::after_reserved_rows}) {
    KernelPass pass(kernels_, *case_, request, placement);
    pass.forward(query.point);
    if (request.order() > 0) pass.backward(query.dys);
    if (pass.has_touched_other_rows()) {
      pass.answer.failure = {
          Failure::Kind::unsupported,
          request.order() > 0
              ? "offsets past 2^31 were tried in the forward pass alone, as the backward pass touches rows "
                "that no index names"
              : "offsets past 2^31 were not tried, as the kernel touches rows that no index names"};
    }
    if (pass.answer.failure || placement == Placement::after_reserved_rows) return std::move(pass.answer);
  }
  return {};
}

std::vector<Answer> KernelTarget::run(const Request& request) {
  if (case_->far) return {answer_for_far_rows(request, request.queries[0])};
  std::vector<Answer> answers(request.queries.size());
  for (std::size_t k = 0; k < answers.size(); ++k) {
    for (const Placement placement : placements_) answers[k] = answer(request, request.queries[k], placement);
  }
  return answers;
}

std::optional<std::string> KernelTarget::script(const Request& request, const std::string& assertion) {
  if (case_->nodes.size() > 1) return std::nullopt;
  const Node& node = case_->nodes[0];
  KernelCall call(kernels_.at(node.op), node, arguments_of(node, case_->inputs), Placement::heap);
  if (call.describe_outputs()) return std::nullopt;
  return write_kernel_script(*case_, kernel(node.op), call.raw(), request, assertion);
}

}  // namespace gradcheck
