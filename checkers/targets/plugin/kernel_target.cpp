#include "checkers/targets/plugin/kernel_target.h"

#include "checkers/case/reference.h"
#include "checkers/targets/plugin/kernel_script.h"
#include "ops/kernels/arithmetic.h"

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
  OpSupport support{kernel.name, true, {}, {policy}, {policy == wrap ? raise : policy}};
  for (int bit = 0; bit <= static_cast<int>(DType::boolean); ++bit) {
    if ((kernel.dtypes >> bit & 1) != 0) support.dtypes.push_back(static_cast<DType>(bit));
  }
  if (support.dtypes.empty())
    throw TargetUnavailable(fmt::format("the kernel {} lists no dtype", kernel.name));
  return support;
}

}  // namespace

KernelTarget::KernelTarget(const gradcheck_plugin* plugin, std::vector<Placement> placements)
    : placements_(std::move(placements)) {
  if (plugin == nullptr) throw TargetUnavailable("gradcheck_get_plugin() returned null");
  if (plugin->abi_version != GRADCHECK_ABI_VERSION) {
    throw TargetUnavailable(
        fmt::format("the plugin was built for ABI version {}, and this gradcheck has version {}; rebuild it "
                    "with the matching gradcheck_plugin.h",
                    plugin->abi_version, GRADCHECK_ABI_VERSION));
  }
  using enum DType;
  info_.name = "plugin";
  info_.version = plugin->version != nullptr ? plugin->version : "";
  info_.dtypes = {float64, float32, float16, bfloat16, int32, int64, boolean};
  info_.unsafe_memory = info_.standalone_backward = true;
  for (int k = 0; k < plugin->kernel_count; ++k) {
    const gradcheck_kernel& kernel = plugin->kernels[k];
    if (kernel.name == nullptr || kernel.forward == nullptr)
      throw TargetUnavailable(fmt::format("kernel {} lacks a name or a forward function", k));
    if (!kernels_.emplace(kernel.name, &kernel).second)
      throw TargetUnavailable(fmt::format("the kernel {} is listed twice", kernel.name));
    info_.ops[kernel.name] = support_of(kernel);
  }
}

Loaded KernelTarget::load(const Case& loaded) {
  case_ = &loaded;
  Loaded result;
  for (const Node& node : loaded.nodes) result.calls.push_back("the kernel " + node.op);
  return result;
}

Answer KernelTarget::answer(const Request& request, const Query& query, Placement placement) const {
  Answer answer;
  Tensors slots = edited(case_->inputs, query.point);
  std::vector<bool> needed(slots.size());
  for (const int input : request.wrt) needed[input] = true;
  std::deque<KernelCall> calls;
  for (const Node& node : case_->nodes) {
    KernelCall& call = calls.emplace_back(*kernels_.at(node.op), node, arguments_of(node, slots), placement);
    if ((answer.failure = call.describe_outputs())) return answer;
    if (request.skips_forward) {
      call.skip_forward();
    } else if ((answer.failure = call.forward())) {
      return answer;
    }
    answer.outputs = call.outputs();
    if (!node.outs.empty() && node.outs.size() != answer.outputs.size()) {
      answer.failure =
          Failure{Failure::Kind::unsupported, fmt::format("{} has {} outputs, but the graph names {}",
                                                          node.op, answer.outputs.size(), node.outs.size())};
      return answer;
    }
    for (const Tensor& output : answer.outputs) {
      slots.push_back(output);
      needed.push_back(output.is_float());
    }
  }

  // Reverse mode over the nodes: each takes its outputs' sums off the end.
  Tensors sums(slots.size() - query.dys.size());
  sums.insert(sums.end(), query.dys.begin(), query.dys.end());
  for (std::size_t n = calls.size(); request.order() > 0 && n-- > 0;) {
    const std::vector<Node::Argument>& arguments = case_->nodes[n].arguments;
    const Tensors dys(sums.end() - calls[n].raw().output_count, sums.end());
    sums.resize(sums.size() - dys.size());
    std::vector<bool> wanted(arguments.size());
    for (std::size_t k = 0; k < arguments.size(); ++k) wanted[k] = needed[arguments[k].slot];
    if ((answer.failure = calls[n].backward(dys, wanted))) return answer;
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      Tensor& sum = sums[arguments[k].slot];
      if (wanted[k]) sum = sum ? sum + calls[n].gradient(k) : calls[n].gradient(k);
    }
  }
  if (request.order() > 0) {
    for (const int input : request.wrt) answer.gradients.emplace_back(sums[input]);
  }
  for (const KernelCall& call : calls) std::ranges::copy(call.mutated(), std::back_inserter(answer.mutated));
  return answer;
}

std::vector<Answer> KernelTarget::run(const Request& request) {
  std::vector<Answer> answers(request.queries.size());
  for (std::size_t k = 0; k < answers.size(); ++k) {
    for (const Placement placement : placements_) answers[k] = answer(request, request.queries[k], placement);
  }
  return answers;
}

std::optional<std::string> KernelTarget::script(const Request& request, const std::string& assertion) {
  if (case_->nodes.size() > 1) return std::nullopt;
  const Node& node = case_->nodes[0];
  KernelCall call(*kernels_.at(node.op), node, arguments_of(node, case_->inputs), Placement::heap);
  if (call.describe_outputs()) return std::nullopt;
  return write_kernel_script(*case_, call.raw(), request, assertion);
}

}  // namespace gradcheck
