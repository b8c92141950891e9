#include "checkers/check.h"

#include "checkers/diagnosis.h"
#include "checkers/expectations.h"
#include "checkers/numeric/kinks.h"
#include "checkers/rejection.h"
#include "checkers/spec/generator.h"
#include "checkers/spec/input_error.h"
#include "checkers/variations.h"

namespace gradcheck {
namespace {

bool mixes_float_dtypes(const Case& checked) {
  return std::ranges::any_of(checked.float_inputs(),
                             [&](int i) { return checked.inputs[i].dtype() != checked.precision(); });
}

Tensor given_weights(const Subject& subject) {
  const Case& checked = subject.checked();
  try {
    check_dys_fit(*checked.dys, subject.outputs);
  } catch (const InputError& error) {
    throw InputError(error.what(), checked.line, error.key, checked.file);
  }
  return subject.flatten_weights(*checked.dys);
}

/// The layers of one case's check. Each runs only if those before it found nothing.
class CaseCheck {
 public:
  CaseCheck(Session& session, const Case& checked, const CheckOptions& options, Assessment& result)
      : session_(session),
        case_(checked),
        options_(options),
        result_(result),
        seed_(stable_hash(checked.name, options.seed)),
        verifier_(session, options, random_bits(seed_, 1)) {}

  void run(DType accuracy) {
    Subject subject = run_forward(accuracy);
    result_.absorb(verifier_.adopt_reference(subject));
    if (failed()) return;
    if (std::optional<Finding> finding = check_expected_outputs(subject, verifier_))
      halt_with(std::move(*finding));
    const bool has_float_output = std::ranges::any_of(subject.outputs, &Tensor::is_float);
    if (case_.wrt.empty() || !has_float_output) {
      return result_.add_doubt(
          case_.wrt.empty()
              ? R"(no input is differentiated; write float inputs with a decimal point, give them a "dtype", or name them in "wrt")"
              : "the op has no float output, so it has no gradient to check");
    }
    std::optional<Trial> given;
    if (case_.dys) {
      const Tensor weights = given_weights(subject);
      given = Trial{weights, subject.gradient(weights)};
    }
    if (!case_.numeric) {
      result_.add_note(
          R"("numeric" is false: the gradient was compared with expect.grads alone, not with the derivative)");
      return result_.absorb(check_expected_gradients(subject, *given, verifier_));
    }
    const Trial base = check_first_order(subject, given);
    if (!failed() && std::max(options_.order, case_.order) == 2) check_second_order(subject, base);
  }

 private:
  [[nodiscard]] bool failed() const { return !result_.findings.empty(); }

  Subject run_forward(DType accuracy) {
    try {
      return {session_, case_, accuracy};
    } catch (const Halt& halt) {
      if (!halt.finding || halt.finding->kind != FindingKind::forward_throws || !runs_in_another_dtype())
        throw;
      throw Halt{Verdict::unsupported, mixes_float_dtypes(case_)
                                           ? "the target refuses float inputs of different dtypes; give each "
                                             "the same \"dtype\", or use --dtype"
                                           : fmt::format("the target has no {} for {}",
                                                         name_of(case_.precision()), case_.op_label())};
    }
  }

  /// Whether a framework's own op, which threw, merely lacks a kernel for half or mixed precision.
  bool runs_in_another_dtype() {
    if (session_.info().runs_users_op(case_) ||
        (case_.precision() <= DType::float32 && !mixes_float_dtypes(case_)))
      return false;
    Case plain = case_;
    convert_floats(plain, DType::float32);
    const bool runs = !session_.run(plain, {.queries = {Query()}})[0].failure;
    session_.load(case_);
    return runs;
  }

  void absorb_explained(Assessment assessment, const Subject& subject) {
    for (Finding& finding : assessment.findings) {
      if (options_.thorough) diagnose(finding, subject, verifier_, random_bits(seed_, 2));
    }
    result_.absorb(std::move(assessment));
  }

  void verify_values(const Subject& subject, const Trial& base) {
    const auto has_elements = [&](int input) { return subject.x[input].size() > 0; };
    if (std::ranges::none_of(subject.wrt, has_elements)) {
      result_.add_note("the differentiated inputs are empty, so only shapes were verified");
      return result_.limit_resolution({});
    }
    absorb_explained(verifier_.verify(subject, base), subject);
    if (options_.full && result_.passed())
      absorb_explained(verifier_.verify_every_entry(subject, base), subject);
  }

  Trial check_first_order(const Subject& subject, const std::optional<Trial>& given) {
    Trial base{subject.random_weights(seed_), {}};
    Tensor second_outputs;
    std::tie(base.claims, second_outputs) = subject.gradient_and_outputs(base.weights);
    const Linearity linearity(subject, base);
    std::optional<Finding> unrepeatable = check_repeatable(subject, base, second_outputs, !linearity.holds());
    // Without a reference, differences of a function that changes between calls mean nothing.
    if (unrepeatable && verifier_.reference() == nullptr) halt_with(std::move(*unrepeatable));

    if (given) {
      // The user's dy may be all ones, or hold zeros. It can show a fault, but not rule one out.
      Assessment under_given = verifier_.verify(subject, *given);
      if (!under_given.findings.empty()) absorb_explained(std::move(under_given), subject);
    }
    if (!failed()) verify_values(subject, base);
    if (unrepeatable) result_.findings.push_back(std::move(*unrepeatable));
    if (!failed() && given) result_.absorb(check_expected_gradients(subject, *given, verifier_));
    if (!failed()) result_.absorb(linearity.judge(verifier_));
    if (!failed()) result_.absorb(check_subsets(subject, base, verifier_));
    if (!failed()) result_.absorb(check_layouts(subject, base, verifier_));
    return base;
  }

  void check_second_order(const Subject& subject, const Trial& base) {
    if (subject.info().order < 2) {
      throw Halt{Verdict::unsupported,
                 fmt::format("{} has no second-order gradients; the first order {}", subject.info().name,
                             result_.passed() ? "passes" : "is inconclusive")};
    }
    if (!result_.passed()) return;
    const Subject& exact = verifier_.most_exact(subject);
    std::vector<Term> kinks =
        find_kinks(Differencer(exact), {base.weights, exact.gradient(base.weights)}, seed_);
    if (!kinks.empty())
      result_.add_note(
          fmt::format("{} elements are at a kink or tie and have no second derivative", kinks.size()));
    const Subject second = subject.lifted(base.weights);
    verifier_.lift(second, std::move(kinks));
    const Tensor weights = second.random_weights(random_bits(seed_, 3));
    verify_values(second, {weights, second.gradient(weights)});
  }

  Session& session_;
  const Case& case_;
  const CheckOptions& options_;
  Assessment& result_;
  std::uint64_t seed_;
  Verifier verifier_;
};

Outcome check_once(const Case& given, Target& target, const CheckOptions& options) {
  Case checked = given;
  const TargetInfo& info = target.info();
  const Clock::time_point began = Clock::now();
  Session session(target, from_now(options.timeout));
  Assessment result;
  Outcome outcome;
  Loaded loaded;
  try {
    if (std::optional<std::string> reason = adapt_to_target(checked, info))
      throw Halt{Verdict::unsupported, std::move(*reason)};
    result.notes = checked.notes;
    if (!info.has_layouts && !checked.layouts.all_contiguous())
      result.add_note("the target has no views, so the layouts were not applied");
    loaded = session.load(checked);
    if (loaded.unsupported) throw Halt{Verdict::unsupported, *loaded.unsupported};
    if (loaded.accuracy > checked.precision())
      result.add_note(fmt::format("the target is only as accurate as {} here", name_of(loaded.accuracy)));
    if (checked.expect.error) {
      result.absorb(check_rejection(session, checked));
    } else {
      CaseCheck(session, checked, options, result).run(loaded.accuracy);
    }
  } catch (Halt& halt) {
    if (halt.finding) result.findings.push_back(std::move(*halt.finding));
    result.doubt = std::move(halt.reason);
    outcome.verdict = halt.verdict;
  }

  if (session.mutation) result.findings.push_back(std::move(*session.mutation));
  if (!result.findings.empty()) {
    outcome.verdict = Verdict::fail;
  } else if (!result.doubt.empty()) {
    outcome.verdict = outcome.verdict == Verdict::unsupported ? Verdict::unsupported : Verdict::inconclusive;
    outcome.reason = std::move(result.doubt);
  } else {
    outcome.resolution = result.resolution;
  }
  outcome.name = checked.name;
  outcome.op = checked.op_label();
  outcome.file = checked.file;
  outcome.line = checked.line;
  outcome.description = describe(checked);
  outcome.dtype = name_of(checked.precision());
  for (const int input : checked.wrt) outcome.wrt.push_back(checked.input_names[input]);
  outcome.notes = std::move(result.notes);
  outcome.findings = std::move(result.findings);
  for (Finding& finding : outcome.findings) {
    for (const std::string& call : loaded.calls) finding.call += (finding.call.empty() ? "" : "; ") + call;
  }
  outcome.forward_calls = session.forward_calls;
  outcome.gradient_calls = session.gradient_calls;
  outcome.seconds = Seconds(Clock::now() - began).count();
  return outcome;
}

/// Whether an earlier case could have caused this outcome, or this one may spoil the next.
bool may_involve_other_cases(const Outcome& outcome, const TargetInfo& info) {
  return std::ranges::any_of(outcome.findings, [&](const Finding& finding) {
    return costs_a_worker(finding.kind) ||
           (info.unsafe_memory && finding.kind != FindingKind::missing_gradient);
  });
}

}  // namespace

Outcome check(const Case& given, Target& target, const CheckOptions& options) {
  Outcome outcome = check_once(given, target, options);
  if (may_involve_other_cases(outcome, target.info()) && options.confirms && target.refresh()) {
    outcome = check_once(given, target, options);
    if (may_involve_other_cases(outcome, target.info())) target.refresh();
  }
  return outcome;
}

Case evaluate(const Case& given, Target& target, const CheckOptions& options) {
  Case filled = given;
  Session session(target, from_now(options.timeout));
  try {
    if (std::optional<std::string> reason = adapt_to_target(filled, target.info()))
      throw Halt{Verdict::unsupported, std::move(*reason)};
    if (filled.expect.error) return filled;
    const Loaded loaded = session.load(filled);
    if (loaded.unsupported) throw Halt{Verdict::unsupported, *loaded.unsupported};
    const Subject subject(session, filled, loaded.accuracy);
    // The builtin target computes in float64; its results belong to the dtype of the case.
    const auto in_own_dtype = [&](const Tensor& t) {
      return t && t.is_float() && target.info().is_reference ? t.converted_to(filled.precision()) : t;
    };
    Tensors dys = subject.split(filled.dys ? given_weights(subject)
                                           : subject.random_weights(stable_hash(filled.name, options.seed)));
    std::ranges::transform(dys, dys.begin(), in_own_dtype);
    Expectation expect{subject.outputs, {}, {}};
    std::ranges::transform(subject.outputs, expect.outputs->begin(), in_own_dtype);
    const Claims claims = filled.wrt.empty() ? Claims() : subject.gradient(subject.flatten_weights(dys));
    for (std::size_t place = 0; place < claims.size(); ++place) {
      if (!claims[place].is_absent())
        expect.gradients[filled.wrt[place]] = in_own_dtype(claims[place].dense());
    }
    filled.dys = std::move(dys);
    filled.expect = std::move(expect);
    return filled;
  } catch (const Halt& halt) {
    const std::string cause = halt.finding
                                  ? fmt::format("{}: {}", name_of(halt.finding->kind), halt.finding->message)
                                  : halt.reason;
    throw InputError(fmt::format("cannot evaluate {}: {}", filled.name, cause), filled.line, "", filled.file);
  }
}

}  // namespace gradcheck
