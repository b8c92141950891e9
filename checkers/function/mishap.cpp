#include "checkers/function/mishap.h"

namespace gradcheck {
namespace {

FindingKind finding_kind_of(Failure::Kind kind) {
  switch (kind) {
    case Failure::Kind::gradient_threw: return FindingKind::gradient_throws;
    case Failure::Kind::no_gradient:
    case Failure::Kind::no_rule: return FindingKind::missing_gradient;
    case Failure::Kind::unwritten_output: return FindingKind::wrong_forward;
    case Failure::Kind::unwritten_gradient: return FindingKind::wrong_gradient;
    case Failure::Kind::non_finite_gradient: return FindingKind::non_finite_gradient;
    case Failure::Kind::wrong_shape: return FindingKind::wrong_shape;
    case Failure::Kind::overwrote_input: return FindingKind::mutates_input;
    default: return FindingKind::forward_throws;
  }
}

void explain_shape(Finding& finding, const Shape& got, const Shape& wanted) {
  std::vector<Index> sizes = wanted.sizes();
  std::ranges::reverse(sizes);
  if (got == Shape(sizes)) return finding.blame(Mistake::transposed, "the gradient is transposed");
  bool broadcast = got.rank() >= wanted.rank() && got.size() > wanted.size();
  for (int back = 1; broadcast && back <= wanted.rank(); ++back)
    broadcast = sizes[back - 1] == 1 || sizes[back - 1] == got[got.rank() - back];
  if (broadcast) finding.blame(Mistake::not_summed, "the gradient is not summed over a broadcast axis");
}

}  // namespace

std::shared_ptr<Witness> witness_of(const Request& request, std::size_t query) {
  Request single{request.mode, request.wrt, request.layouts, true, request.skips_forward, {}, request.manner};
  single.complex_outputs = request.complex_outputs;
  single.queries.push_back(query < request.queries.size() ? request.queries[query] : Query());
  return std::make_shared<Witness>(Witness{std::move(single)});
}

std::string_view stage_of(Mode mode) {
  constexpr std::array<std::string_view, 4> stages{"the forward pass", "the backward pass",
                                                   "the second backward pass", "forward mode"};
  return stages[static_cast<std::size_t>(mode)];
}

Assessment assess(const CallFailed& mishap) {
  const Failure& failure = mishap.failure;
  if (failure.kind == Failure::Kind::unsupported) return {.unsupported = failure.message};
  Finding finding{.kind = finding_kind_of(failure.kind),
                  .message = failure.message,
                  .input = failure.input,
                  .order = std::max(mishap.witness->request.order(), 1),
                  .traceback = failure.traceback,
                  .error = failure.error,
                  .witness = mishap.witness};
  if (failure.kind == Failure::Kind::wrong_shape)
    explain_shape(finding, failure.shape, mishap.witness->shape->second);
  return Assessment::of(std::move(finding));
}

Assessment assess(const CutShort& mishap) {
  const std::string lead =
      mishap.after_mismatch ? "the gradient mismatched in a probe, but before any entry could be ruled on, "
                            : "";
  if (!mishap.lost)
    return {.doubt = lead + "the check ran out of time; raise --timeout, or use a smaller case",
            .is_final = true};
  const TargetLost& lost = *mishap.lost;
  const Request& request = mishap.witness->request;
  const bool nearby = !request.queries[0].point.empty() || request.manner.companion;
  if (lost.timed_out && nearby) {
    return {
        .doubt =
            lead +
            "the op did not return for inputs near those of the case; move them away from the edge of its "
            "domain, or raise --timeout",
        .is_final = true};
  }
  return Assessment::of(Finding{.kind = lost.timed_out ? FindingKind::timeout : FindingKind::crash,
                                .message = fmt::format("{} during {}{}", lost.what(), stage_of(request.mode),
                                                       nearby ? ", at inputs near those of the case" : ""),
                                .order = std::max(request.order(), 1),
                                .traceback = lost.output,
                                .witness = mishap.witness});
}

Assessment attempt(const std::function<Assessment()>& work) {
  try {
    return work();
  } catch (const CallFailed& mishap) {
    return assess(mishap);
  } catch (const CutShort& mishap) {
    return assess(mishap);
  }
}

}  // namespace gradcheck
