#include "checkers/session.h"

namespace gradcheck {
namespace {

constexpr std::array<std::string_view, 3> stage_names{"the forward pass", "the backward pass",
                                                      "the second backward pass"};

[[noreturn]] void halt_for_loss(const TargetLost& lost, const Request& request) {
  const bool nearby = !request.queries.empty() && !request.queries[0].point.empty();
  if (lost.timed_out && nearby) {
    throw Halt{Verdict::inconclusive,
               "the op did not return for inputs near those of the case; move them away from the edge of its "
               "domain, or raise --timeout"};
  }
  halt_with({.kind = lost.timed_out ? FindingKind::timeout : FindingKind::crash,
             .message = fmt::format("{} during {}{}", lost.what(), stage_names[request.order],
                                    nearby ? ", at inputs near those of the case" : ""),
             .order = std::max(request.order, 1),
             .traceback = lost.output,
             .witness = witness_of(request)});
}

}  // namespace

std::shared_ptr<Witness> witness_of(const Request& request, std::size_t query) {
  Request single{request.order, request.wrt, request.layouts, true, request.skips_forward};
  single.queries.push_back(query < request.queries.size() ? request.queries[query] : Query());
  return std::make_shared<Witness>(Witness{std::move(single)});
}

void halt_for(const Failure& failure, const Request& request, std::size_t query) {
  if (failure.kind == Failure::Kind::unsupported) throw Halt{Verdict::unsupported, failure.message};
  constexpr std::array<FindingKind, 6> kinds{FindingKind::forward_throws,   FindingKind::gradient_throws,
                                             FindingKind::missing_gradient, FindingKind::forward_throws,
                                             FindingKind::wrong_forward,    FindingKind::wrong_gradient};
  halt_with({.kind = kinds[static_cast<std::size_t>(failure.kind)],
             .message = failure.message,
             .order = std::max(request.order, 1),
             .traceback = failure.traceback,
             .witness = witness_of(request, query)});
}

Loaded Session::load(const Case& loaded) {
  try {
    loaded_ = &loaded;
    return target_.load(loaded);
  } catch (const TargetLost& lost) {
    halt_for_loss(lost, {});
  }
}

std::vector<Answer> Session::run(const Case& loaded, const Request& request) {
  throw_if_interrupted();
  if (Clock::now() > deadline_)
    throw Halt{Verdict::inconclusive, "the check ran out of time; raise --timeout, or use a smaller case"};
  if (loaded_ != &loaded) load(loaded);
  (request.order == 0 ? forward_calls : gradient_calls) += std::ssize(request.queries);
  std::vector<Answer> answers;
  try {
    answers = target_.run(request);
  } catch (const TargetLost& lost) {
    halt_for_loss(lost, request);
  }
  for (std::size_t k = 0; k < answers.size(); ++k) {
    if (answers[k].mutated.empty() || mutation) continue;
    mutation =
        Finding({.kind = FindingKind::mutates_input,
                 .message = fmt::format("{} overwrote {}", stage_names[request.order], answers[k].mutated[0]),
                 .input = answers[k].mutated[0],
                 .witness = witness_of(request, k)});
    if (info().runs_users_op(loaded)) halt_with(*std::exchange(mutation, std::nullopt));
  }
  return answers;
}

}  // namespace gradcheck
