#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkers/case/index_rule.h"
#include "checkers/case/input_traits.h"
#include "checkers/case/ways.h"
#include "ops/catalogue.h"

namespace gradcheck {

enum class Layout { contiguous, transposed, strided, broadcast };

std::string_view name_of(Layout layout);

/// How a target should lay out the tensors that it is given. A missing entry is contiguous.
struct Layouts {
  std::vector<Layout> inputs;
  std::vector<Layout> dys;

  [[nodiscard]] Layout of_input(std::size_t i) const {
    return i < inputs.size() ? inputs[i] : Layout::contiguous;
  }
  [[nodiscard]] Layout of_dy(std::size_t i) const { return i < dys.size() ? dys[i] : Layout::contiguous; }
  [[nodiscard]] bool all_contiguous() const;
};

struct Node {
  struct Argument {
    std::string parameter;
    /// The case's inputs are numbered first, then the named outputs of each node in turn.
    int slot;
  };

  std::string op;
  const Op* reference = nullptr;    ///< Null for an op outside the catalogue.
  std::vector<Argument> arguments;  ///< For a catalogue op, in the order of its signature.
  Attributes attributes;            ///< For a catalogue op, with the defaults filled in.
  std::vector<std::string> outs;    ///< May be empty for the last node.

  [[nodiscard]] bool is_default(const std::string& attribute) const;
};

struct Expectation {
  std::optional<Tensors> outputs;   ///< An absent tensor is not checked.
  std::map<int, Tensor> gradients;  ///< By input number.
  std::optional<ErrorKind> error;
};

class SizeFamily;

/// The family that a case was drawn from, which shrinking and fuzzing stay inside.
struct Membership {
  std::shared_ptr<const SizeFamily> family;
  std::map<std::string, Index, std::less<>> sizes;
  /// No spec states the family: it is what a plain one suggests.
  bool is_guess = false;
};

/// The case's tables are the last rows of far longer ones, of which a native kernel gets the address space.
struct FarRows {
  Index rows = 0;
  std::vector<std::string> tables = {};
  std::vector<std::string> indices = {};  ///< They count from the first row that is held.
};

struct Case;

/// A case that runs before another, in the same process.
struct Earlier {
  std::shared_ptr<const Case> ran;
  bool failed = false;  ///< By a fault of its own, which is reported by itself.
};

/// One concrete thing to check. A single op is a graph of one node.
struct Case {
  std::string name;
  std::string note;
  std::string file;
  int line = 0;

  std::vector<std::string> input_names;
  Tensors inputs;
  std::vector<Node> nodes;
  std::vector<int> wrt;
  bool is_wrt_given = false;    ///< If not, the parameters that the op owns are differentiated too.
  bool is_dtype_given = false;  ///< For a float input, by the spec, a file or a flag.
  std::optional<Tensors> dys;   ///< Absent for an integer output.
  Layouts layouts;
  Expectation expect;
  bool numeric = true;
  /// Only a crash, a hang or a stray access fails.
  bool crashes_only = false;
  std::optional<FarRows> far;
  int order = 1;
  /// The inputs, or "dy", that the op overwrites on purpose.
  std::set<std::string> overwrites;
  /// The relative accuracy of a forward pass that stops early; 0 for one that does not.
  double accuracy = 0;
  /// The share of a gradient's largest entry that an approximate backward pass may be off by; 0 for an exact
  /// one.
  double tolerance = 0;
  /// If not empty, this is the oracle of a case whose inputs have these dtypes, and is to be wide all
  /// through.
  std::vector<DType> narrow_dtypes;
  /// The target holds nothing constant that its framework documents as so.
  bool is_literal = false;
  /// The functions whose cuts are meant, or "all", and the custom gradients that are.
  std::vector<std::string> stops;
  Ways skipped;
  AskedWays ways;
  /// The ops that the spec's `reference` and `surrogate` name, or nothing.
  std::string reference_op;
  std::string surrogate_op;
  std::map<int, IndexRule> index_rules;       ///< By input number.
  std::map<std::string, InputTraits> traits;  ///< By input name.
  /// It has values that nothing says the op takes.
  bool may_be_refused = false;
  std::optional<Membership> membership;
  std::vector<Earlier> after;
  /// Seeds the check in place of the name and `--seed`, so that a saved finding is probed as it was when
  /// found.
  std::optional<std::uint64_t> probes;
  /// What had to change to suit the target, for the report.
  std::vector<std::string> notes;

  [[nodiscard]] std::uint64_t probe_seed(std::uint64_t run_seed) const {
    return probes.value_or(stable_hash(name, run_seed));
  }
  /// Makes a tensor that the op owns a differentiated input.
  void add_parameter(const std::string& parameter, Tensor value);

  [[nodiscard]] InputTraits traits_of(std::size_t input) const;
  /// Null for a dense input.
  [[nodiscard]] const SparsePattern* pattern_of(std::size_t input) const;
  void set_sparse(std::size_t input, SparsePattern pattern, Tensor values);
  /// As the op sees it.
  [[nodiscard]] Shape shape_of(std::size_t input) const;
  /// The first sparse input whose pattern is not valid.
  [[nodiscard]] std::optional<int> flawed_pattern() const;
  /// After an edit: moves each input that has left its domain back into it. False if one cannot be.
  bool settle_in_domains();
  /// Whether every node is a catalogue op.
  [[nodiscard]] bool has_reference() const;
  /// Whether it can be written with `op` and needs no `graph`.
  [[nodiscard]] bool is_single_op() const;
  [[nodiscard]] std::vector<std::string> slot_names() const;
  /// `gather`, or `gather+reduce_sum` for a graph.
  [[nodiscard]] std::string op_label() const;
  [[nodiscard]] Index element_count() const;
  [[nodiscard]] std::vector<int> float_inputs() const;
  /// The first input that breaks its index rule.
  [[nodiscard]] std::optional<std::pair<int, Violation>> broken_index_rule() const;
  /// The name of the input that holds a bad index on purpose, if one does.
  [[nodiscard]] std::string input_with_bad_index() const;
  /// Whether the inputs are what `far` says.
  [[nodiscard]] bool holds_last_rows() const;
  /// The least precise dtype among the float inputs.
  [[nodiscard]] DType precision() const;
};

/// Throws InputError unless there is one upstream gradient, of the right shape, for each output.
void check_dys_fit(const Tensors& dys, const Tensors& outputs);

/// `gather(x: float32[4, 2], indices: [3, 0, 3]; axis=0)`
std::string describe(const Case& checked);

}  // namespace gradcheck
