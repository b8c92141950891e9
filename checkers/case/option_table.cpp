#include "checkers/case/option_table.h"

#include <fmt/ranges.h>

#include "checkers/io/json_writer.h"
#include "ops/random.h"

namespace gradcheck {
namespace {

using Values = std::vector<std::string>;
using Text = const std::string&;

std::string expect_that(bool is_valid, Text value, std::string_view wanted) {
  return is_valid ? "" : fmt::format("'{}' is not valid; expected {}", value, wanted);
}

template <class Value>
Values value_if(bool differs, const Value& value) {
  return differs ? Values{fmt::format("{}", value)} : Values();
}

template <std::string RunOptions::*Field>
std::string accept_text(Text value, RunOptions& run) {
  run.*Field = value;
  return "";
}

template <std::string RunOptions::*Field>
Values text_given(const RunOptions& run) {
  return value_if(run.*Field != RunOptions().*Field, run.*Field);
}

std::string add_way(Text name, AskedWays& ways) {
  return ways.add(name) ? "" : fmt::format("unknown way '{}'; use {}", name, AskedWays::choices);
}

std::string add_way(Text name, Ways& ways) {
  const std::optional<Way> way = way_named(name);
  if (way) ways.insert(*way);
  return way ? "" : fmt::format("unknown way '{}'; use {}", name, fmt::join(way_names, ", "));
}

Values way_list(const Ways& ways) {
  Values names;
  for (const Way way : ways) names.emplace_back(name_of(way));
  return names;
}

Values way_list(const AskedWays& ways) {
  Values names = way_list(ways.named);
  if (ways.all) names.insert(names.begin(), "all");
  return names;
}

template <auto Field>
constexpr Option::Key ways_key{[](const Json& value, std::string_view key, Case& read) {
                                 for (const Json& item : value.one_or_more(key)) {
                                   if (const std::string fault = add_way(item.text(key), read.*Field);
                                       !fault.empty())
                                     item.fail(key, fault);
                                 }
                               },
                               [](const Case& written) {
                                 const Values names = way_list(written.*Field);
                                 return names.empty() ? JsonOut() : JsonOut(names);
                               }};

template <double Case::*Field>
constexpr Option::Key share_key{
    [](const Json& value, std::string_view key, Case& read) {
      read.*Field = value.number(key);
      if (!(read.*Field > 0 && read.*Field < 1))
        value.fail(key, fmt::format("the {} is a share between 0 and 1, such as 1e-6",
                                    key.substr(key.rfind('.') + 1)));
    },
    [](const Case& written) { return written.*Field > 0 ? JsonOut(written.*Field) : JsonOut(); }};

template <std::string Case::*Field>
constexpr Option::Key op_key{
    [](const Json& value, std::string_view key, Case& read) {
      read.*Field = value.text(key);
      if ((read.*Field).empty()) value.fail(key, "this must be the name of an op");
    },
    [](const Case& written) { return (written.*Field).empty() ? JsonOut() : JsonOut(written.*Field); }};

constexpr Option::Key order_key{
    [](const Json& value, std::string_view key, Case& read) {
      if (value.integer(key) != 1 && value.integer(key) != 2) value.fail(key, "the order must be 1 or 2");
      read.order = static_cast<int>(value.integer(key));
    },
    [](const Case& written) { return written.order == 1 ? JsonOut() : JsonOut(written.order); }};

constexpr Option::Key numeric_key{
    [](const Json& value, std::string_view key, Case& read) { read.numeric = value.flag(key); },
    [](const Case& written) { return written.numeric ? JsonOut() : JsonOut(false); }};

constexpr Option::Key crashes_only_key{
    [](const Json& value, std::string_view key, Case& read) { read.crashes_only = value.flag(key); },
    [](const Case& written) { return written.crashes_only ? JsonOut(true) : JsonOut(); }};

constexpr Option::Key stops_key{[](const Json& value, std::string_view key, Case& read) {
                                  read.stops.clear();
                                  for (const Json& item : value.one_or_more(key)) {
                                    read.stops.push_back(item.text(key));
                                    if (read.stops.back().empty())
                                      item.fail(key, R"(this must be "all", or name a function or a method)");
                                  }
                                },
                                [](const Case& written) {
                                  if (written.stops == Values{"all"}) return JsonOut("all");
                                  return written.stops.empty() ? JsonOut() : JsonOut(written.stops);
                                }};

constexpr std::array option_rows{
    Option{.name = "target",
           .effect = Option::Effect::place,
           .flag = {"T",
                    "What is checked: builtin (default), tfjs, tfjs-wasm, torch, jax, tensorflow, mlx,\n"
                    "FRAMEWORK:FILE, numpy:FILE.py, plugin:LIB.so or exec:COMMAND",
                    accept_text<&RunOptions::target>, text_given<&RunOptions::target>}},
    Option{.name = "python",
           .effect = Option::Effect::place,
           .flag = {"EXE", "The Python that has the framework (default python3)",
                    accept_text<&RunOptions::python>, text_given<&RunOptions::python>}},
    Option{.name = "node",
           .effect = Option::Effect::place,
           .flag = {"EXE", "The Node.js to run (default node)", accept_text<&RunOptions::node>,
                    text_given<&RunOptions::node>}},
    Option{.name = "wide",
           .effect = Option::Effect::place,
           .flag = {"LIB.so", "A float64 build of a plugin's source, as the oracle for its float32 kernels",
                    accept_text<&RunOptions::wide>, text_given<&RunOptions::wide>}},
    Option{.name = "device",
           .effect = Option::Effect::device,
           .flag = {"cpu|cuda", "For the Python frameworks",
                    [](Text value, RunOptions& run) {
                      run.device = value;
                      return expect_that(value == "cpu" || value == "cuda", value, "cpu or cuda");
                    },
                    text_given<&RunOptions::device>}},
    Option{.name = "dtype",
           .flag = {"float64|float32|float16|bfloat16", "For all float inputs",
                    [](Text value, RunOptions& run) {
                      run.dtype = parse_dtype(value);
                      return expect_that(run.dtype && is_float(*run.dtype), value,
                                         "float64, float32, float16 or bfloat16");
                    },
                    [](const RunOptions& run) {
                      return value_if(run.dtype.has_value(), name_of(run.dtype.value_or(DType::float64)));
                    }}},
    Option{.name = "mode",
           .flag = {"auto|full", "full verifies every Jacobian entry on its own",
                    [](Text value, RunOptions& run) {
                      run.options.full = value == "full";
                      return expect_that(run.options.full || value == "auto", value, "auto or full");
                    },
                    [](const RunOptions& run) { return value_if(run.options.full, "full"); }}},
    Option{
        .name = "order",
        .flag = {"1|2", "2 also checks the gradient of the gradient",
                 [](Text value, RunOptions& run) { return accept_number(value, 1, 2, run.options.order); },
                 [](const RunOptions& run) { return value_if(run.options.order != 1, run.options.order); }},
        .key = order_key},
    Option{.name = "timeout",
           .flag = {"SECONDS",
                    "For one case (default 120; 5 for a plugin; 30 in an audit that does not compile)",
                    [](Text value, RunOptions& run) { return accept_number(value, 1e-3, 1e8, run.timeout); },
                    [](const RunOptions& run) {
                      return value_if(run.timeout.has_value(), run.timeout.value_or(0));
                    }}},
    Option{.name = "max_elements",
           .flag = {"N", "Raises the limit on the elements of a case (default 100000000)",
                    [](Text value, RunOptions& run) {
                      return accept_number<Index>(value, 1, UINT32_MAX, run.max_elements);
                    },
                    [](const RunOptions& run) {
                      return value_if(run.max_elements.has_value(), run.max_elements.value_or(0));
                    }}},
    Option{.name = "skip",
           .flag = {"WAY,...", "Leave out: ones, unused, twice, interleaved, alias or layout",
                    [](Text value, RunOptions& run) { return add_way(value, run.options.skipped); },
                    [](const RunOptions& run) { return way_list(run.options.skipped); }},
           .key = ways_key<&Case::skipped>},
    Option{.name = "ways",
           .flag = {"WAY,...", "Also run the gradient in these: forward, vmap, compile, autocast or all",
                    [](Text value, RunOptions& run) { return add_way(value, run.options.ways); },
                    [](const RunOptions& run) { return way_list(run.options.ways); }},
           .key = ways_key<&Case::ways>},
    Option{.name = "seed",
           .flag = {"N", "Seeds generated values and probes (default 0)",
                    [](Text value, RunOptions& run) {
                      return accept_number<std::uint64_t>(value, 0, UINT64_MAX, run.options.seed);
                    },
                    [](const RunOptions& run) { return value_if(true, run.options.seed); }}},
    Option{.name = "wrt", .key = Option::Key()},
    Option{.name = "dy", .key = Option::Key()},
    Option{.name = "dys", .key = Option::Key()},
    Option{.name = "expect", .key = Option::Key()},
    Option{.name = "overwrites", .key = Option::Key()},
    Option{.name = "numeric", .key = numeric_key},
    Option{.name = "crashes_only", .key = crashes_only_key},
    Option{.name = "accuracy", .key = share_key<&Case::accuracy>},
    Option{.name = "tolerance", .key = share_key<&Case::tolerance>},
    Option{.name = "reference", .key = op_key<&Case::reference_op>},
    Option{.name = "surrogate", .key = op_key<&Case::surrogate_op>},
    Option{.name = "stops", .key = stops_key},
};

}  // namespace

std::string Option::flag_name() const {
  std::string dashed = fmt::format("--{}", name);
  std::ranges::replace(dashed, '_', '-');
  return dashed;
}

std::span<const Option> option_table() { return option_rows; }

const Option& option_named(std::string_view name) {
  return *std::ranges::find(option_rows, name, &Option::name);
}

std::vector<std::string_view> spec_option_names() {
  std::vector<std::string_view> names;
  for (const Option& option : option_rows) {
    if (option.key) names.push_back(option.name);
  }
  return names;
}

void check_op_options(const Json& options, const std::string& op, std::vector<std::string_view> others) {
  for (const Option& option : option_rows) {
    if (option.effect != Option::Effect::verdict) continue;
    others.push_back(option.name);
    const Json* const value = options.given(option.name);
    if (value == nullptr) continue;
    const std::string key = fmt::format("{}.{}", op, option.name);
    if (option.key) {
      Case unused;
      if (option.key->read != nullptr) option.key->read(*value, key, unused);
      continue;
    }
    RunOptions unused;
    const std::string text = value->is_text() ? value->text(key) : to_string(value->attribute(key));
    if (const std::string fault = option.flag.accept(text, unused); !fault.empty()) value->fail(key, fault);
  }
  options.allow_only(others, op);
}

std::uint64_t hash_of(const RunOptions& run) {
  std::string text;
  for (const Option& option : option_rows) {
    if (option.is_flag() && option.effect != Option::Effect::place)
      text += fmt::format("{}={};", option.name, fmt::join(option.flag.given(run), ","));
  }
  return stable_hash(text);
}

}  // namespace gradcheck
