#include "tool/settings.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "tool/report/escape.h"

namespace gradcheck {
namespace {

/// CLI11 reads `[a,b]` as a list and `{}` as an empty one, in ways that differ between its versions. A mark
/// that no argument can hold keeps it from doing so.
std::string marked(std::string word) {
  if (word.ends_with(']') || word.ends_with("{}") || word.ends_with("%%")) word += '\0';
  return word;
}

std::string as_typed(std::string word) {
  if (word.ends_with('\0')) word.pop_back();
  return word;
}

/// Adds flags to one command.
class Flags {
 public:
  Flags(CLI::App& command, Settings& settings) : command_(command), settings_(settings) {}

  Flags& paths(const char* name, const char* help, bool required = false) {
    list(name, settings_.paths, help)->type_name("")->required(required);
    return *this;
  }

  Flags& target() {
    from_table([](const Option& option) { return option.effect != Option::Effect::verdict; });
    number<int>("-j,--jobs", "N", "Threads (default: all cores)", 1, 1024, settings_.jobs);
    return method();
  }

  Flags& method() {
    return from_table([](const Option& option) {
      return option.effect == Option::Effect::verdict && option.name != "skip";
    });
  }

  Flags& selection(const char* runs_help) {
    repeated("--op", "GLOB", settings_.ops, "Generate cases of these ops; with PATH, keep only their cases");
    repeated("--case", "NAME", settings_.cases, "Keep only the cases with this name or glob");
    number<Index>("--runs", "N", runs_help, 1, INT64_MAX, settings_.runs);
    return *this;
  }

  Flags& output() {
    Settings& s = settings_;
    parsed("--format", "FORMAT", "text (default), json, html, junit or github", [&s](const std::string& v) {
      constexpr std::array<std::string_view, 5> names{"text", "json", "junit", "github", "html"};
      const auto place = static_cast<std::size_t>(std::ranges::find(names, v) - names.begin());
      s.format = static_cast<Format>(place % names.size());
      return place < names.size();
    });
    text("-o,--output", "FILE", s.output, "Write the result there; a report is then also printed as text");
    return *this;
  }

  Flags& gate() {
    Settings& s = settings_;
    CLI::Option* const baseline =
        text("--baseline", "FILE", s.baseline, "Fail only on a difference from this file");
    CLI::Option* const update =
        command_.add_flag("--update-baseline", s.update_baseline, "Record this run's cases in the baseline")
            ->needs(baseline);
    command_
        .add_flag("--prune-baseline", s.prune_baseline,
                  "Also drop the entries of cases that are not in this run")
        ->needs(update);
    command_.add_flag("--strict", s.strict, "Exit 1 for any inconclusive or unsupported case");
    command_.add_flag("-v,--verbose", s.verbose, "List every case, with its resolution");
    command_.add_flag("--timings", s.timings, "Put each case's seconds and calls in the report");
    return *this;
  }

  Flags& generation() {
    repeated("--after", "NAME", settings_.after, "Run this case first, in the same fresh worker; it repeats");
    command_.add_flag(
        "--bad-indices", settings_.bad_indices,
        "With --op or a family, also try indices out of range (always on for builtin, plugin and exec)");
    return *this;
  }

  Flags& skipping() {
    return from_table([](const Option& option) { return option.name == "skip"; });
  }

  Flags& watching() {
    text("--options", "FILE", settings_.op_options,
         R"(Spec keys by op name, as in {"Fused": {"overwrites": ["dy"]}})");
    number<Index>("--step", "N", "Also check the Nth optimizer step of a torch program", 1, INT64_MAX,
                  settings_.step);
    text("--collect", "DIR", settings_.collect, "")->group("");
    command_.add_flag("--print-settings", settings_.prints_settings)->group("");
    command_.positionals_at_end();
    return *this;
  }

  Flags& shard() {
    parsed("--shard", "I/N", "Run part I of N, split by a stable hash of names",
           [&s = settings_](const std::string& v) {
             const std::size_t slash = std::min(v.find('/'), v.size());
             s.shard = Shard{parse_number<int>(v.substr(0, slash)).value_or(0),
                             parse_number<int>(v.substr(std::min(slash + 1, v.size()))).value_or(0)};
             return s.shard->index >= 1 && s.shard->index <= s.shard->count && s.shard->count <= max_shards;
           });
    return *this;
  }

  Flags& fuzzing(const char* time_help) {
    number<double>("--time", "SECONDS", time_help, 1e-3, 1e8, settings_.time);
    repeated("--skip", "NAME,...", settings_.skip,
             "Leave out: empty, scalar, long, ties, zeros, extreme, repeats, broadcast,\nbad_index, graph, "
             "a way of `check --skip`, or a kind of finding")
        ->delimiter(',');
    text("--findings", "DIR", settings_.findings,
         "One spec file for each distinct finding (default findings)");
    return *this;
  }

 private:
  Flags& from_table(bool (*is_wanted)(const Option&)) {
    for (const Option& option : option_table()) {
      if (!option.is_flag() || !is_wanted(option)) continue;
      const auto apply = [&option, &run = settings_](const std::vector<std::string>& values) {
        for (const std::string& value : values)
          refuse_if(option.flag_name(), option.flag.accept(as_typed(value), run));
      };
      CLI::Option* const flag = command_
                                    .add_option_function<std::vector<std::string>>(
                                        option.flag_name(), apply, std::string(option.flag.help))
                                    ->type_name(std::string(option.flag.type))
                                    ->allow_extra_args(false);
      if (option.is_list())
        flag->delimiter(',');
      else
        flag->expected(1)->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    }
    return *this;
  }

  static void refuse_if(const std::string& flag, const std::string& fault) {
    if (!fault.empty()) throw CLI::ValidationError(flag, printable(fault));
  }

  CLI::Option* text(const char* name, const char* type, std::string& value, const char* help) {
    return checked(name, type, help, [&value](const std::string& given) {
      value = given;
      return "";
    });
  }

  CLI::Option* list(const char* name, std::vector<std::string>& values, const char* help) {
    const auto take = [&values](const std::vector<std::string>& words) {
      std::ranges::transform(words, std::back_inserter(values), as_typed);
    };
    return command_.add_option_function<std::vector<std::string>>(name, take, help);
  }

  CLI::Option* repeated(const char* name, const char* type, std::vector<std::string>& values,
                        const char* help) {
    return list(name, values, help)->type_name(type)->allow_extra_args(false);
  }

  void parsed(const char* name, const char* type, const std::string& help,
              const std::function<bool(const std::string&)>& accept) {
    checked(name, type, help, [=](const std::string& value) {
      return accept(value) ? "" : fmt::format("'{}' is not valid; expected {} ({})", value, type, help);
    });
  }

  template <class Number, class Field>
  void number(const char* name, const char* type, const char* help, Number low, Number high, Field& field) {
    checked(name, type, help,
            [&field, low, high](const std::string& text) { return accept_number(text, low, high, field); });
  }

  CLI::Option* checked(const char* name, const char* type, const std::string& help,
                       const std::function<std::string(const std::string&)>& fault_in) {
    return command_
        .add_option_function<std::string>(
            name, [=](const std::string& value) { refuse_if(name, fault_in(as_typed(value))); }, help)
        ->type_name(type)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  CLI::App& command_;
  Settings& settings_;
};

void declare_commands(CLI::App& app, Settings& settings) {
  const auto command = [&](const char* name, const char* job, const char* examples) {
    return Flags(*app.add_subcommand(name, job)->footer(std::string("Examples:\n") + examples), settings);
  };
  constexpr const char* specs = "Spec files, folders, or - for standard input";
  constexpr const char* per_op = "Cases for each op or family (default 100; 25 on a framework)";
  command("check", "Verify the gradients of the cases in spec files, or of generated cases",
          "  gradcheck check specs/\n  gradcheck check specs/ --target torch:my_ops.py --order 2\n  "
          "gradcheck check --op 'segment_*' --target jax\n"
          "  gradcheck check specs/ --baseline known.json --format junit --output report.xml")
      .paths("PATH", specs)
      .selection(per_op)
      .generation()
      .skipping()
      .target()
      .output()
      .gate()
      .shard();
  command("eval", "Print each case as a spec with its data, dy and results filled in",
          "  gradcheck eval case.json\n  gradcheck eval specs/ --target torch --output golden.json")
      .paths("PATH", specs)
      .selection(per_op)
      .generation()
      .target()
      .output()
      .shard();
  command("fuzz", "Search for failing cases, then shrink and group them",
          "  gradcheck fuzz --target tfjs --time 120\n  gradcheck fuzz specs/ --target torch:my_ops.py "
          "--runs 500 --skip empty")
      .paths("PATH", "Specs to mutate")
      .selection("Stop after this many cases; repeatable with one --seed")
      .fuzzing("Stop after this long (default 60, unless --runs is given)")
      .target()
      .output()
      .gate();
  command("audit", "Fuzz a framework's whole public API, and list what was and was not verified",
          "  gradcheck audit --target torch --ways all\n  gradcheck audit --target jax --op 'jax.numpy.*' "
          "--baseline known.json\n"
          "  gradcheck audit my_suite.jsonl --target jax:my_suite.py")
      .paths("PATH", "The specs of your own suite, in place of the built-in ones")
      .selection("Stop after this many cases, shared evenly among the ops; repeatable with one --seed")
      .fuzzing("Stop after this long (default 600, unless --runs is given)")
      .target()
      .output()
      .gate()
      .shard();
  command("shrink", "Print the smallest case that still fails the same way",
          "  gradcheck shrink big.json --target jax > small.json")
      .paths("FILE", "A spec; its first failing case is taken", true)
      .selection(per_op)
      .generation()
      .skipping()
      .target()
      .output();
  command("repro", "Print a standalone script that shows a fault",
          "  gradcheck repro small.json --target jax > bug.py")
      .paths("FILE", "A spec; its first failing case is taken", true)
      .selection(per_op)
      .generation()
      .skipping()
      .target()
      .output();
  command("ops", "List the ops, and what a target supports",
          "  gradcheck ops gather\n  gradcheck ops --target tfjs")
      .paths("NAME", "Names or globs")
      .target()
      .output();
  app.get_subcommand("ops")->add_flag("--markdown", settings.markdown, "Print the op reference as Markdown");
  command("watch", "Run a Python program, and check each custom gradient that it uses",
          "  gradcheck watch -- python train.py\n  gradcheck watch --baseline known.json -- python -m pytest")
      .paths("COMMAND", "The program and its arguments, after --")
      .watching()
      .skipping()
      .method()
      .output()
      .gate();
  command("merge", "Join the JSON reports of shards into one",
          "  gradcheck merge shard-*.json --format junit --output report.xml")
      .paths("REPORT", "JSON reports", true)
      .output()
      .gate();
  // How the Python package asks about a training step.
  Flags(*app.add_subcommand("step")->group(""), settings).paths("FILE", "", true);
}

}  // namespace

std::optional<int> parse_command_line(int argc, char** argv, Settings& settings) {
  CLI::App app("Verifies gradients and fuzzes tensor ops.", "gradcheck");
  app.set_version_flag("--version", "gradcheck " GRADCHECK_VERSION);
  app.footer(
      "Exit codes: 0 verified, 1 a finding, 2 bad input, 3 nothing verified.\nRun `gradcheck COMMAND --help` "
      "for flags and examples.");
  app.require_subcommand(0, 1);
  declare_commands(app, settings);
  if (const char* python = std::getenv("GRADCHECK_PYTHON")) settings.python = python;
  // CLI11 would read the flags of a watched program.
  const std::span<char*> words(argv, argc);
  const auto dashes = argc > 1 && words[1] == std::string_view("watch")
                          ? std::ranges::find(words, std::string_view("--"))
                          : words.end();
  std::vector<std::string> last_first;
  for (auto word = dashes; word - words.begin() > 1;) last_first.push_back(marked(*--word));
  try {
    app.parse(last_first);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return 2;
  }
  if (dashes != words.end()) settings.paths.insert(settings.paths.end(), dashes + 1, words.end());
  settings.command = app.get_subcommands()[0]->get_name();
  for (const std::string& name : settings.skip) {
    if (const std::optional<Way> way = way_named(name)) settings.options.skipped.insert(*way);
  }
  settings.options.looks_further = !settings.baseline.empty();
  // One call that hangs must not take a fifth of an audit's time.
  if (settings.command == "audit" && !settings.options.ways.includes(Way::compile))
    settings.options.timeout = Seconds(30);
  settings.options.timeout = Seconds(settings.timeout.value_or(
      settings.target.starts_with("plugin:") ? 5 : settings.options.timeout.count()));
  return std::nullopt;
}

std::string flags_for_rerun(const Settings& settings) {
  std::string flags;
  for (const Option& option : option_table()) {
    if (!option.is_flag()) continue;
    for (const std::string& value : option.flag.given(settings))
      flags += fmt::format(" {} {}", option.flag_name(), shell_word(value));
  }
  return flags;
}

}  // namespace gradcheck
