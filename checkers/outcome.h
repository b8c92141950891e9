#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkers/targets/target.h"

namespace gradcheck {

enum class Verdict { pass, fail, inconclusive, unsupported };
constexpr std::array<std::string_view, 4> verdict_names{"pass", "fail", "inconclusive", "unsupported"};

enum class FindingKind {
  wrong_gradient,
  wrong_shape,
  missing_gradient,
  gradient_throws,
  non_finite_gradient,
  wrong_forward,
  forward_throws,
  accepted_bad_index,
  crash,
  timeout,
  nondeterministic,
  mutates_input
};
constexpr std::array<std::string_view, 12> finding_kind_names{
    "wrong_gradient",   "wrong_shape",    "missing_gradient",   "gradient_throws", "non_finite_gradient",
    "wrong_forward",    "forward_throws", "accepted_bad_index", "crash",           "timeout",
    "nondeterministic", "mutates_input"};

constexpr bool costs_a_worker(FindingKind kind) {
  return kind == FindingKind::crash || kind == FindingKind::timeout;
}

constexpr std::string_view name_of(Verdict verdict) {
  return verdict_names[static_cast<std::size_t>(verdict)];
}
constexpr std::string_view name_of(FindingKind kind) {
  return finding_kind_names[static_cast<std::size_t>(kind)];
}

/// One element of a list of tensors, with the factor that it has in a sum: mostly 1 or -1.
struct Term {
  int tensor;
  Index index;
  double sign = 1;
};

/// The call that shows a fault, and what would be right: all that a repro script needs.
struct Witness {
  Request request;
  /// The sum of these entries of the outputs (order 0) or gradients should lie in [low, high].
  std::vector<Term> terms = {};
  double low = 0;
  double high = 0;
  /// Or: this output or gradient should have this shape.
  std::optional<std::pair<int, Shape>> shape = {};
  /// The upstream gradient and the terms as the subject has them, whatever the target's call is.
  Tensor weights = {};
  std::vector<Term> entries = {};
  /// The case to load, where that is not the one which was checked.
  std::shared_ptr<const Case> variant = {};
};

struct Mismatch {
  std::vector<Index> index;
  double got = 0;
  double expected = 0;
  double bound = 0;
};

/// The mistakes that can be named as the cause of a finding.
enum class Mistake {
  all_zeros,
  dy_ignored,
  not_linear,
  output_ignored,
  attribute_ignored,
  not_summed,
  repeats_overwrite,
  sign,
  constant_factor,
  transposed,
  shifted,
  confined,
  straight_through,
  invalid_subgradient,
  conjugate,
  circumstance,  ///< The gradient is wrong only in one way of calling it.
  tail_tile,
  narrow_sum,
  narrow_range,     ///< An intermediate overflows or underflows.
  undefined_inside  ///< A NaN for inputs that the spec allows.
};
constexpr std::array<std::string_view, 20> mistake_names{
    "all_zeros",         "dy_ignored",          "not_linear",        "output_ignored",
    "attribute_ignored", "not_summed",          "repeats_overwrite", "sign",
    "constant_factor",   "transposed",          "shifted",           "confined",
    "straight_through",  "invalid_subgradient", "conjugate",         "circumstance",
    "tail_tile",         "narrow_sum",          "narrow_range",      "undefined_inside"};

/// A line at which the gradient goes wrong.
struct Place {
  std::string file;
  int line = 0;
  std::string function;
  std::string what;
  std::string source = {};  ///< The text of the line.
  std::string stop = {};    ///< The name for `stops` that would make it meant, if there is one.
  /// If so, the user's line that led there is the next place.
  bool is_in_library = false;
  std::optional<int> node = {};  ///< In a spec's graph.

  [[nodiscard]] bool is_same_line(const Place& other) const {
    return file == other.file && line == other.line && node == other.node;
  }
};

struct Plots;

struct Finding {
  FindingKind kind = FindingKind::wrong_gradient;
  std::string message = {};
  std::string input = {};
  std::optional<Mismatch> entry = {};
  /// The one wrong entry of the Jacobian behind it; its index is that of the output.
  std::optional<Mismatch> jacobian = {};
  int output = 0;
  int order = 1;
  std::optional<Way> way = {};  ///< The one that is needed to show it.
  std::string source = {};      ///< Where the expected value comes from.
  std::optional<Mistake> mistake = {};
  std::string diagnosis = {};  ///< The mistake, in words.
  std::string extent = {};     ///< How many entries are wrong.
  std::string map = {};
  std::string call = {};
  std::string traceback = {};
  std::optional<ErrorKind> error = {};  ///< Why the op library refused.
  std::shared_ptr<Witness> witness = {};
  /// The largest error, as a share of the largest entry of the true gradient or output, where that is known.
  std::optional<double> share = {};
  std::vector<std::string> after = {};       ///< The names of the cases that must run first.
  bool is_repeated = true;                   ///< False if nothing brought it back in a fresh worker.
  bool is_further = false;                   ///< It was found by looking past the findings before it.
  std::vector<Place> places = {};            ///< Confirmed by experiment, the largest fault first.
  std::string unplaced = {};                 ///< What a search that confirmed no line has learnt.
  std::vector<std::string> unexamined = {};  ///< The inputs that the search had not reached when it stopped.
  std::optional<double> input_value = {};    ///< At `entry`, where the gradient is not finite.
  std::vector<int> ranks = {};               ///< Of a distributed step: those that show it.
  std::shared_ptr<const Plots> plots = {};   ///< What the HTML report draws.

  void add_advice(const std::string& advice) { message += (message.empty() ? "" : "; ") + advice; }
  void blame(Mistake cause, std::string words) {
    mistake = cause;
    diagnosis = std::move(words);
  }
};

/// The smallest error in one gradient entry that would not have passed.
struct Resolution {
  double value = 0;
  /// Otherwise it is relative to a typical entry of the same gradient.
  bool absolute = false;
};

struct Outcome {
  std::string name;
  std::string op;
  std::string file;
  int line = 0;
  std::string description;
  std::string dtype;
  Index elements = 0;  ///< Of the inputs.
  std::vector<std::string> wrt;
  Ways ways;                  ///< The optional ones that were run.
  bool has_gradient = false;  ///< One that is not all zeros.
  bool is_empty = false;      ///< No value was verified, as where the differentiated inputs have no element.
  std::string bad_index;      ///< The input that holds one on purpose.
  bool was_refused = false;
  /// The run was stopped while a failure was being followed up.
  bool is_cut_short = false;
  bool is_held = false;  ///< As in an answer.
  /// Of a failure: what its worker had run before, as far as that may be the cause.
  std::vector<Earlier> earlier;
  Verdict verdict = Verdict::pass;
  std::optional<Resolution> resolution;
  std::string reason;
  std::vector<std::string> notes;
  std::vector<Finding> findings;
  std::string rerun;
  double seconds = 0;
  Index forward_calls = 0;
  Index gradient_calls = 0;
};

/// What one layer of a check has established. Verdicts travel in this, and only as return values.
struct Assessment {
  std::vector<Finding> findings = {};
  std::string doubt = {};        ///< Why it cannot tell, and what to change.
  std::string unsupported = {};  ///< Why the target does not run the case.
  std::optional<Resolution> resolution = {};
  std::vector<std::string> notes = {};
  /// No further layer can run.
  bool is_final = false;

  static Assessment of(std::optional<Finding> finding);

  [[nodiscard]] bool passed() const { return findings.empty() && doubt.empty() && unsupported.empty(); }
  [[nodiscard]] bool ends_the_check() const { return is_final || !findings.empty() || !unsupported.empty(); }
  [[nodiscard]] Verdict verdict() const;
  void add_doubt(std::string reason);
  void add_note(std::string note);
  /// Keeps the coarser of the two.
  void limit_resolution(Resolution other);
  void absorb(Assessment other);
};

}  // namespace gradcheck
