#include "checkers/symmetry.h"

#include <fmt/format.h>

#include "checkers/function/mishap.h"
#include "checkers/function/on_target.h"

namespace gradcheck {

std::optional<Case> along_symmetric_directions(const Case& given, const Outcome& outcome) {
  if (outcome.findings.empty() || outcome.findings[0].kind != FindingKind::wrong_gradient ||
      outcome.findings[0].way || given.has_reference())
    return std::nullopt;
  std::optional<Case> symmetric;
  for (const int input : given.wrt) {
    InputTraits traits = given.traits_of(input);
    const Tensor& values = given.inputs[input];
    if (traits.domain) continue;
    traits.domain = InputDomain::symmetric;
    if (traits.misfit(values) || traits.shape_of(values).last() < 2 || !traits.is_in_domain(values)) continue;
    if (!symmetric) symmetric = given;
    symmetric->traits[given.input_names[input]] = traits;
  }
  // The gradient of any other input would be wrong again.
  const std::string& failed = outcome.findings[0].input;
  const bool is_of_another = symmetric && !failed.empty() && !symmetric->traits.contains(failed);
  return is_of_another ? std::nullopt : symmetric;
}

Outcome explain_symmetry(Outcome pass, const Case& given, const Case& symmetric, Target& target,
                         const CheckOptions& options) {
  Case plain = given;
  adapt_to_target(plain, target.info());
  Session session(target, options);
  std::string names;
  const Assessment result = attempt([&] {
    const Subject subject = on_target(session, plain);
    const Claims claims = subject.gradient(subject.random_weights(options.seed));
    Assessment found;
    for (int place = 0; place < subject.places(); ++place) {
      const int input = subject.wrt[place];
      if (symmetric.traits_of(input).domain == given.traits_of(input).domain) continue;
      names += (names.empty() ? "" : " and ") + subject.names[input];
      if (!symmetric.traits_of(input).is_in_domain(claims[place].dense().converted_to(subject.precision())))
        found.add_doubt("it is not symmetric, and so may be transposed");
    }
    return found;
  });
  const std::string account = fmt::format(
      R"(the gradient is right only along directions that keep {} symmetric; if the op is meant for such input alone, say so with "domain": "symmetric")",
      names);
  if (result.passed()) {
    pass.notes.push_back(account);
    return pass;
  }
  pass.verdict = Verdict::inconclusive;
  pass.resolution.reset();
  pass.reason = account + "; if not, try an input that is not symmetric";
  return pass;
}

}  // namespace gradcheck
