#pragma once

#include <charconv>
#include <nlohmann/json_fwd.hpp>
#include <span>

#include "checkers/case/case.h"
#include "checkers/io/json.h"
#include "checkers/options.h"

namespace gradcheck {

/// What the flags of the table set.
struct RunOptions {
  std::string target = "builtin";
  std::string python = "python3";
  std::string node = "node";
  std::string device = "cpu";
  std::string wide;
  CheckOptions options;
  std::optional<double> timeout;
  std::optional<DType> dtype;
  std::optional<Index> max_elements;
};

/// One option, under one name wherever it can be given. The flags, the rerun line, a run's id, and the keys
/// of a spec and of an options file all come from these rows.
struct Option {
  enum class Effect {
    place,   ///< Says where things are on this machine, so it may differ between shards.
    device,  ///< Chooses what runs an op, which a watched program does by itself.
    verdict
  };
  /// As `--name`, with dashes for underscores.
  struct Flag {
    std::string_view type = {};  ///< Empty if there is no flag. A list ends in ",...".
    std::string_view help = {};
    /// Takes one value. Returns what is wrong with it, or nothing.
    std::string (*accept)(const std::string&, RunOptions&) = nullptr;
    /// The values that would set it again; none for the default.
    std::vector<std::string> (*given)(const RunOptions&) = nullptr;
  };
  /// As a key of a spec. One that names tensors has no functions here, as it is read and written with them.
  struct Key {
    void (*read)(const Json& value, std::string_view key, Case&) = nullptr;
    /// Null for the default.
    nlohmann::ordered_json (*written)(const Case&) = nullptr;
  };

  std::string_view name;
  Effect effect = Effect::verdict;
  Flag flag = {};
  std::optional<Key> key = {};

  [[nodiscard]] bool is_flag() const { return !flag.type.empty(); }
  [[nodiscard]] bool is_list() const { return flag.type.ends_with(",..."); }
  [[nodiscard]] std::string flag_name() const;
};

std::span<const Option> option_table();
const Option& option_named(std::string_view name);

/// The options that are keys of a spec.
std::vector<std::string_view> spec_option_names();

/// Refuses an unknown key, or a bad value, among the options that a file gives for one op: any key of a spec
/// or flag that changes a verdict, and those in `others`.
void check_op_options(const Json& options, const std::string& op, std::vector<std::string_view> others);

/// Of all that can change a verdict.
std::uint64_t hash_of(const RunOptions& run);

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  return parsed.ec == std::errc() && parsed.ptr == text.data() + text.size() ? std::optional(value)
                                                                             : std::nullopt;
}

/// Sets the field. Returns what is wrong with the text, or nothing.
template <class Number, class Field>
std::string accept_number(const std::string& text, Number low, Number high, Field& field) {
  const std::optional<Number> value = parse_number<Number>(text);
  if (!value || !(*value >= low && *value <= high))
    return fmt::format("'{}' is not valid; expected a number from {} to {}", text, low, high);
  field = *value;
  return "";
}

}  // namespace gradcheck
