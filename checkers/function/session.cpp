#include "checkers/function/session.h"

namespace gradcheck {

Loaded Session::load(const Case& loaded) {
  try {
    loaded_ = &loaded;
    return target_.load(loaded);
  } catch (const TargetLost& lost) {
    throw CutShort{lost, witness_of({})};
  }
}

std::vector<Answer> Session::run(const Case& loaded, const Request& request) {
  throw_if_interrupted();
  if (Clock::now() > deadline_) throw CutShort();
  if (loaded_ != &loaded) load(loaded);
  (request.order() == 0 ? forward_calls : gradient_calls) += std::ssize(request.queries);
  std::vector<Answer> answers;
  try {
    answers = target_.run(request);
  } catch (const TargetLost& lost) {
    throw CutShort{lost, witness_of(request)};
  }
  for (std::size_t k = 0; k < answers.size(); ++k) {
    if (answers[k].mutated.empty() || mutation) continue;
    const std::string& input = answers[k].mutated[0];
    CallFailed write{{.kind = Failure::Kind::overwrote_input,
                      .message = fmt::format("{} overwrote {}", stage_of(request.mode), input),
                      .input = input},
                     witness_of(request, k)};
    if (info().runs_users_op(loaded)) throw CallFailed(std::move(write));
    mutation = std::move(write);
  }
  return answers;
}

}  // namespace gradcheck
