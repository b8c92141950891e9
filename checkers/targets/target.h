#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "checkers/case/case.h"
#include "ops/tape.h"

namespace gradcheck {

struct OpSupport {
  std::string call;           ///< The native API.
  bool users_own = false;     ///< Defined by the user's file.
  std::vector<DType> dtypes;  ///< Empty for those of the target.
  std::vector<IndexPolicy> negative_index;
  std::vector<IndexPolicy> large_index;
  std::optional<Ways> ways = {};  ///< Those of the target's that this op can run, if not all.
};

struct TargetInfo {
  std::string name;
  std::string version;
  std::vector<DType> dtypes;
  std::vector<DType> complex_dtypes;  ///< By the dtype of their parts, widest first.
  std::vector<SparseFormat> formats;
  std::map<std::string, OpSupport, std::less<>> ops;
  int order = 1;
  /// It computes in float64 whatever the dtype, as the reference does, so only differences can judge it.
  bool is_reference = false;
  bool has_layouts = false;
  bool sees_wrt = true;              ///< Its backward knows which gradients are wanted.
  bool unsafe_memory = false;        ///< A stray access can spoil later cases.
  bool standalone_backward = false;  ///< Its backward can be called on inputs that its forward refused.
  bool reserves_rows = false;        ///< It runs a case with `far` rows.
  bool thread_safe = false;
  bool shares_memory = false;    ///< Its worker reads and writes tensors in SharedMemory.
  bool takes_plans = false;      ///< It runs many requests in one round trip, and knows their keys.
  bool prefers_float32 = false;  ///< Its users' code seldom sees float64.
  bool widens = false;           ///< It knows a case's `narrow_dtypes`.
  bool holds_stops = false;      ///< It knows a case's `stops`.
  bool has_places = false;       ///< It runs the experiments that find a place.
  /// Those that it can run, of the ways that need a target's help.
  Ways ways;
  /// The user's files that it has read, which a run must not overwrite.
  std::vector<std::string> files;

  [[nodiscard]] bool is_users_own(std::string_view op) const;
  [[nodiscard]] bool runs_users_op(const Case& checked) const;
  /// False if an op of the case leaves valid indices to its caller.
  [[nodiscard]] bool takes_bad_indices(const Case& checked) const;
};

/// New values for some elements of an input, or for all of it if there are no `indices`.
struct Edit {
  int input;
  Tensor indices;
  Tensor values;
};

using Point = std::vector<Edit>;

struct Query {
  Point point = {};
  Tensors dys = {};                       ///< From order 1: one for each output; absent for an integer one.
  Tensors ddxs = {};                      ///< Order 2: the upstream gradient of each gradient.
  Tensors tangents = {};                  ///< Forward mode: one for each input in `wrt`, in place of `dys`.
  Layout dy_layout = Layout::contiguous;  ///< Under `shares_graph`.
};

enum class Mode { values, pullback, second_pullback, pushforward };

/// What a transformation is put around: the op, whose result is then differentiated; its gradient, as a
/// function of the inputs and dy; or the backward pass alone.
enum class Around { op, gradient, backward };

/// An optional way, as the framework is to apply it.
struct Transform {
  Way way;
  Around around = Around::op;
  /// For `vmap`: the inputs that get a batch axis, and its position, which is the last where there is no
  /// such.
  std::vector<int> batched = {};
  int axis = 0;
};

/// How a pullback is run, beyond one forward and one backward pass.
struct Manner {
  /// Outputs that take no part. Their dy is zeros, for a target that cannot leave one out.
  std::vector<int> unused = {};
  /// The answer is that of a second backward pass on the same graph.
  bool twice = false;
  /// Another point, whose forward pass runs too before any backward pass does.
  std::optional<Point> companion = {};
  bool companion_first = false;
  /// Under `vmap`, the companion is the other member of the batch.
  std::optional<Transform> transform = {};
  /// One forward pass serves all queries. A companion's runs before and after it.
  bool shares_graph = false;
  /// If not 0, the one query stands for so many: its edits, dys and results have a leading axis for them.
  Index stacked = 0;
  /// The first input's tensor stands for the second too.
  std::optional<std::pair<int, int>> alias = {};
};

struct Request {
  Mode mode = Mode::values;
  std::vector<int> wrt = {};
  Layouts layouts = {};
  bool wants_outputs = true;
  bool skips_forward = false;
  std::vector<Query> queries = {};
  Manner manner = {};
  /// Whether the answer to a forward pass should say `constant_outputs` and `is_random`.
  bool inspects = false;
  std::vector<int> complex_outputs = {};  ///< Their dys are complex too.
  /// Whatever goes wrong will be run again in a plain call, so a write to an input is not reported.
  bool is_tentative = false;
  /// The target may answer the queries together, in any way that it shows to give the same numbers.
  bool may_batch = false;
  /// In a case with `narrow_dtypes`: each kink and tie goes the way that it goes in those.
  bool takes_narrow_sides = false;

  /// How many times it differentiates.
  [[nodiscard]] int order() const { return mode == Mode::pushforward ? 1 : static_cast<int>(mode); }
};

struct Failure {
  enum class Kind {
    forward_threw,
    gradient_threw,
    no_gradient,
    unsupported,
    unwritten_output,
    unwritten_gradient,
    no_rule,
    non_finite_gradient,  ///< Outside the pattern of a sparse input.
    // A target reports those above. The checker sees the rest in its answers.
    wrong_shape,
    overwrote_input
  };
  Kind kind;
  std::string message;
  std::string traceback = {};
  std::optional<ErrorKind> error = {};  ///< Only the op library classifies its errors.
  std::string input = {};               ///< The one that is concerned, if that is known.
  Shape shape = {};                     ///< The wrong one.
  bool is_slip = false;  ///< A mistake in the code, such as an undefined name, which refuses nothing.
};

struct Answer {
  Tensors outputs;
  /// One for each input in `wrt`; at order 2, one for each dy follows. In forward mode, each output's
  /// tangent.
  Gradients gradients;
  std::vector<std::string> mutated;
  std::vector<std::string>
      mutated_by_forward;  ///< Those of them that the forward pass of a pullback changed.
  /// Why the native call means something else than the catalogue's op for these arguments, if it does.
  std::string other_meaning;
  /// Inputs that the op changed with the framework's knowledge. They are not in `mutated`.
  std::vector<std::string> declared_writes;
  /// Float outputs that the framework marks as having no gradient.
  std::vector<int> constant_outputs;
  std::vector<int> complex_outputs;
  bool is_random = false;
  /// Near the point, the forward pass follows what the framework documents of the gradient.
  bool is_held = false;
  /// In a case with `narrow_dtypes`: the narrowest that values pass through when it runs in those.
  DType narrowest_dtype = DType::float64;
  std::vector<std::string> notes;  ///< For the report.
  std::string doubt;               ///< What the call holds that cannot be checked.
  std::optional<Failure> failure;
};

struct Loaded {
  std::optional<std::string> unsupported;
  std::vector<std::string> calls;   ///< The native call of each node.
  DType accuracy = DType::float64;  ///< Results are no better than this, whatever their dtype.
  /// Trainable tensors that the op owns, and that the case does not have yet.
  std::vector<std::pair<std::string, Tensor>> parameters = {};
  std::vector<std::string> complex_parameters = {};
  /// The inputs that want a gradient in the call as the user made it, where there was such a call.
  std::vector<std::string> as_called = {};
  std::string misuse = {};  ///< Why the spec does not fit the op, which is a usage error.
};

/// The worker died or hung. The next call starts another.
class TargetLost : public std::runtime_error {
 public:
  TargetLost(bool by_timeout, const std::string& message, std::string last_output)
      : std::runtime_error(message), timed_out(by_timeout), output(std::move(last_output)) {}
  bool timed_out;
  std::string output;
  bool was_killed = false;  ///< By a signal that comes from other processes.
};

/// The target cannot start, which ends the run.
class TargetUnavailable : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

class ProgramNotFound : public TargetUnavailable {
  using TargetUnavailable::TargetUnavailable;
};

/// Requests that do not depend on each other, and for each the answers to its queries.
using Plan = std::vector<Request>;
using Replies = std::vector<std::vector<Answer>>;

/// Work that has been started, or merely put off. Call it once for the result, or never.
template <class Result>
using Later = std::function<Result()>;

class History;

/// Something that runs cases forward and backward. Each thread has its own.
class Target {
 public:
  virtual ~Target() = default;

  virtual const TargetInfo& info() = 0;
  /// The case must outlive the calls of `run` that follow.
  virtual Loaded load(const Case& loaded) = 0;
  virtual std::vector<Answer> run(const Request& request) = 0;
  /// A worker may run the plan while the caller does other things. The same case must be loaded at both ends.
  virtual Later<Replies> start(std::shared_ptr<const Plan> plan);

  /// Starts whatever must run before a case can, so that no case's clock counts it.
  virtual void wake() {}
  /// Makes sure that no earlier case can touch the next; false if that was so already.
  virtual bool refresh() { return false; }
  /// A script that runs the loaded case as in `request`'s one query and tests `assertion`, a JSON text.
  virtual std::optional<std::string> script(const Request& /*request*/, const std::string& /*assertion*/) {
    return std::nullopt;
  }

  /// One step of the search for a place, about the call in `request`. Question and reply are JSON texts.
  virtual std::string experiment(const Request& /*request*/, const std::string& /*question*/) { return "{}"; }

  /// Of the latest worker. Null for a target that cannot start afresh.
  std::shared_ptr<History> history;
};

/// The inputs, with a point's edits applied to copies.
Tensors edited(Tensors inputs, const Point& point);

/// Plants a bad index that fits the target's dtypes, unless the target leaves valid indices to its caller.
void plant_bad_index_for(const TargetInfo& info, Case& spoiled, Draw& draw);

/// Narrows or widens the case's dtypes to those that the target has, and notes what was rounded.
/// Returns the reason if the target cannot run the case at all.
std::optional<std::string> adapt_to_target(Case& adapted, const TargetInfo& info);

}  // namespace gradcheck
