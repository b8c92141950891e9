#include "tool/selection.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <charconv>
#include <filesystem>

#include "checkers/case/family/far_members.h"
#include "checkers/case/generator.h"
#include "checkers/case/spellings.h"
#include "tool/destinations.h"
#include "tool/report/escape.h"

namespace gradcheck {
namespace {

bool has_op(const Spec& spec, const std::function<bool(const std::string&)>& is_wanted_op) {
  const auto is_wanted = [&](const Json& node) {
    const Json* const op = node.find("op");
    return op != nullptr && op->is_text() && is_wanted_op(op->text("op"));
  };
  try {
    const Json json = spec.json();
    const Json* const graph = json.find("graph");
    return graph != nullptr ? std::ranges::any_of(graph->array("graph"), is_wanted) : is_wanted(json);
  } catch (const InputError&) {
    return true;  // Reading it will report what is wrong.
  }
}

/// A backend such as `tfjs-wasm` counts as its framework.
bool is_for_another_target(const Spec& spec, const TargetInfo& info) {
  const Json* const named = spec.source.given("framework");
  return named != nullptr && named->is_text() &&
         !(info.name + "-").starts_with(named->text("framework") + "-");
}

/// The number in `FAMILY[number]`.
std::optional<Index> member_number(const std::string& name, const std::string& family) {
  Index number = -1;
  if (name.size() > family.size())
    std::from_chars(name.data() + family.size() + 1, name.data() + name.size(), number);
  return number >= 0 && name == CaseFamily::member_name(family, std::to_string(number))
             ? std::optional(number)
             : std::nullopt;
}

}  // namespace

void open_suites_for(const std::vector<Spec>& specs, Targets& targets) {
  const auto is_missing = [&](const std::string& op) {
    return op.find('.') != std::string::npos && !targets.info().ops.contains(op);
  };
  if (!targets.is_native() &&
      std::ranges::any_of(specs, [&](const Spec& spec) { return has_op(spec, is_missing); }))
    targets.open_suites();
}

bool names_op(const std::string& pattern, const std::string& written) {
  const Op* const op = find_op_by_any_spelling(written);
  return matches_glob(pattern, written) ||
         (op != nullptr && (matches_glob(pattern, op->name()) || find_op_by_any_spelling(pattern) == op));
}

bool matches_glob(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::vector<const Op*> ops_matching(const std::vector<std::string>& patterns) {
  std::vector<const Op*> ops;
  std::vector<std::string_view> names;
  for (const Op& op : catalogue()) {
    names.push_back(op.name());
    if (std::ranges::any_of(patterns, [&](const std::string& p) { return names_op(p, op.name()); }))
      ops.push_back(&op);
  }
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(ops, [&](const Op* op) { return names_op(pattern, op->name()); })) continue;
    throw InputError(fmt::format(
        "no op of the catalogue matches '{}'{} (`gradcheck ops` lists them; an op of your own needs a spec)",
        pattern, did_you_mean(pattern, names, true)));
  }
  return ops;
}

std::vector<InputError> unmatched(const char* flag, const std::vector<std::string>& patterns,
                                  const std::vector<std::string_view>& names,
                                  bool (*matches)(const std::string&, const std::string&)) {
  std::vector<InputError> errors;
  for (const std::string& pattern : patterns) {
    if (std::ranges::none_of(names,
                             [&](std::string_view name) { return matches(pattern, std::string(name)); }))
      errors.emplace_back(fmt::format("nothing matches '{}'{}", pattern, did_you_mean(pattern, names, true)),
                          0, flag);
  }
  return errors;
}

void require_known_ops(const Case& made, const TargetInfo& info) {
  for (const Node& node : made.nodes) {
    if (info.ops.contains(node.op) || find_op(node.op) != nullptr) continue;
    std::vector<std::string_view> names;
    for (const auto& op : info.ops) names.push_back(op.first);
    throw InputError(fmt::format("neither the catalogue nor the target {} has an op '{}'{}", info.name,
                                 node.op, did_you_mean(node.op, names, true)),
                     made.line, "op", made.file);
  }
}

std::uint64_t hash_of_run(const Settings& settings) {
  // A command may well differ between machines.
  const std::size_t colon = settings.target.find(':');
  const bool has_file = colon != std::string::npos && !settings.target.starts_with("exec:");
  const std::string file =
      has_file ? std::filesystem::path(settings.target.substr(colon + 1)).filename() : "";
  return stable_hash(file + (settings.bad_indices ? " with bad indices" : "") +
                         (settings.wide.empty() ? "" : " with a wide build"),
                     hash_of(settings));
}

Selection::Selection(const Settings& settings, Targets& targets)
    : settings_(settings),
      targets_(targets),
      read_options_(targets.read_options()),
      flags_(flags_for_rerun(settings)) {
  if (settings.paths.empty() && settings.ops.empty())
    throw InputError("nothing to run: give spec files or folders, or --op GLOB for generated cases");
  SpecList list = load_protected_specs(settings.paths, settings);
  errors = std::move(list.errors);
  open_suites_for(list.specs, targets);
  if (!settings.paths.empty() && !settings.ops.empty()) {
    std::set<std::string> ops;
    std::erase_if(list.specs, [&](const Spec& spec) {
      throw_if_interrupted();
      bool is_wanted = false;
      const bool is_broken = has_op(spec, [&](const std::string& op) {
        ops.insert(op);
        is_wanted = is_wanted ||
                    std::ranges::any_of(settings.ops, [&](const std::string& p) { return names_op(p, op); });
        return false;
      });
      return !is_wanted && !is_broken;
    });
    std::ranges::move(unmatched("--op", settings.ops, {ops.begin(), ops.end()}, names_op),
                      std::back_inserter(errors));
  }
  const std::vector<Job> earlier =
      settings.after.empty() ? std::vector<Job>() : jobs_named(list.specs, settings.after, "--after");
  for (const std::string& name : settings.after) {
    const auto found = std::ranges::find(earlier, name, [](const Job& job) { return job.spec.name; });
    if (found == earlier.end())
      throw errors.empty() ? InputError(fmt::format("'{}' is not the name of one case", name), 0, "--after")
                           : errors.back();
    earlier_.push_back(*found);
  }
  jobs = jobs_named(list.specs, settings.cases, "--case");
  std::uint64_t hash = hash_of_run(settings);
  for (const Spec& spec : list.specs) {
    if (spec.combination == 0) hash = random_bits(hash, spec.content_hash());
  }
  for (Job& job : jobs) {
    job.position = total++;
    hash = stable_hash(job.spec.name, hash);
  }
  run_id = fmt::format("{:016x}", hash);
  if (const std::optional<Shard> shard = settings.shard) {
    std::erase_if(jobs, [&](const Job& job) {
      return static_cast<int>(stable_hash(job.spec.name) % shard->count) + 1 != shard->index;
    });
  }
}

std::vector<Job> Selection::jobs_named(const std::vector<Spec>& specs,
                                       const std::vector<std::string>& patterns, const char* flag) {
  std::vector<Job> found;
  std::vector<std::string_view> names;
  if (settings_.paths.empty()) add_generated(found);
  for (const Spec& spec : specs) {
    throw_if_interrupted();
    if (is_family(spec) && !is_for_another_target(spec, targets_.info())) {
      names.push_back(spec.name);
      add_members(spec, patterns, found);
    } else {
      found.push_back({spec});
    }
  }
  if (patterns.empty()) return found;
  for (const Job& job : found) names.push_back(job.spec.name);
  const auto matches = [](const std::string& pattern, const std::string& name) {
    return matches_glob(pattern, name) || pattern == CaseFamily::member_name(name, "*");
  };
  std::ranges::move(unmatched(flag, patterns, names, matches), std::back_inserter(errors));
  // A name that exists is meant literally, even if it holds * or [.
  std::vector<std::string> globs = patterns;
  for (const Job& job : found) std::erase(globs, job.spec.name);
  std::erase_if(found, [&](const Job& job) {
    return !job.family && std::ranges::find(patterns, job.spec.name) == patterns.end() &&
           std::ranges::none_of(globs,
                                [&](const std::string& glob) { return matches_glob(glob, job.spec.name); });
  });
  return found;
}

Index Selection::runs_of_each() const { return settings_.runs.value_or(targets_.is_native() ? 100 : 25); }

bool Selection::wants_bad_index(Index number) const {
  return number % 3 == 2 && (targets_.is_native() || settings_.bad_indices);
}

/// Those that `--case` keeps. It may name the whole family, or a member past `--runs`.
void Selection::add_members(const Spec& spec, const std::vector<std::string>& patterns,
                            std::vector<Job>& found) {
  const Index runs = settings_.command == "fuzz" ? 1 : runs_of_each();
  if (runs > static_cast<Index>(max_run_cases) - std::ssize(found))
    throw InputError(fmt::format("--runs takes the run over the limit of {} cases", max_run_cases));
  const auto name_of_member = [&](Index number) {
    return CaseFamily::member_name(spec.name, std::to_string(number));
  };
  std::set<Index> numbers;
  for (const std::string& pattern : patterns.empty() ? std::vector{spec.name} : patterns) {
    const std::optional<Index> named = member_number(pattern, spec.name);
    if (named) numbers.insert(*named);
    const bool takes_all =
        matches_glob(pattern, spec.name) || pattern == CaseFamily::member_name(spec.name, "*");
    for (Index number = 0; number < runs && !named; ++number) {
      if (takes_all || matches_glob(pattern, name_of_member(number))) numbers.insert(number);
    }
  }
  if (numbers.empty()) return;
  try {
    const auto family = std::make_shared<const CaseFamily>(spec, read_options_);
    require_known_ops(family->example(), targets_.info());
    if (const std::string left_out = part_left_out(*family, element_limit(), false); !left_out.empty())
      notes.push_back(fmt::format("{}: {}", spec.name, left_out));
    const auto is_offered = [&](const Node& node) { return targets_.info().ops.contains(node.op); };
    for (const Index number : numbers) {
      found.push_back(
          {{name_of_member(number), spec.file, spec.source, spec.combination}, nullptr, number, 0, family});
      // One case is enough to say that the target lacks the op.
      if (!std::ranges::all_of(family->example().nodes, is_offered)) break;
    }
  } catch (const InputError& error) {
    errors.push_back(error);
  }
}

Case Selection::make_member(const Job& job) const {
  Draw draw(stable_hash(job.spec.name, settings_.options.seed));
  const CaseFamily& family = *job.family;
  // Every third member is left for a bad index, so the others take the family's own numbers.
  Case made = job.number % 3 == 2 ? family.drawn(draw, false)
                                  : family.numbered(job.number - job.number / 3, draw, false);
  made.name = job.spec.name;
  if (wants_bad_index(job.number)) plant_bad_index_for(targets_.info(), made, draw);
  return made;
}

void Selection::add_generated(std::vector<Job>& found) const {
  const Index runs = runs_of_each();
  const std::vector<const Op*> ops = ops_matching(settings_.ops);
  if (runs > static_cast<Index>(max_run_cases / ops.size()))
    throw InputError(fmt::format("--runs takes the run over the limit of {} cases", max_run_cases));
  for (const Op* op : ops) {
    // One case is enough to say that the target lacks the op.
    const Index count = targets_.info().ops.contains(op->name()) ? runs : 1;
    for (Index number = 0; number < count; ++number)
      found.push_back({{fmt::format("{}/generated-{}", op->name(), number), nullptr, {}}, op, number});
  }
}

std::optional<Outcome> Selection::left_to_its_framework(const Job& job) const {
  if (!is_for_another_target(job.spec, targets_.info())) return std::nullopt;
  const Json& source = job.spec.source;
  Outcome outcome;
  outcome.name = job.spec.name;
  outcome.op = source.given("op") != nullptr ? source.at("op").text("op") : "graph";
  outcome.file = *job.spec.file;
  outcome.line = source.line();
  outcome.verdict = Verdict::unsupported;
  outcome.reason = fmt::format("the spec is for the target {}", source.at("framework").text("framework"));
  return outcome;
}

Case Selection::make(const Job& job) const {
  Case made = make_alone(job);
  require_known_ops(made, targets_.info());
  for (const Job& earlier : earlier_)
    made.after.push_back({std::make_shared<const Case>(make_alone(earlier))});
  return made;
}

Case Selection::make_alone(const Job& job) const {
  if (job.family) return make_member(job);
  if (job.op == nullptr) return read_case(job.spec, read_options_);
  constexpr Index plain_cases = 2;
  Draw draw(stable_hash(job.spec.name, settings_.options.seed));
  try {
    Case made = generate_case(*job.op, draw, job.number >= plain_cases);
    made.name = job.spec.name;
    if (settings_.dtype) convert_floats(made, *settings_.dtype);
    if (wants_bad_index(job.number)) plant_bad_index(made, draw);
    return made;
  } catch (const OpError& error) {
    throw InputError(fmt::format("cannot generate {}: {}", job.spec.name, error.what()));
  }
}

std::string Selection::rerun(const Job& job, const Outcome& outcome) const {
  const auto with_name = [](const char* flag, const std::string& name) {
    return fmt::format(" {}{}{}", flag, name.starts_with('-') ? '=' : ' ', shell_word(name));
  };
  std::vector<const Job*> needed{&job};
  std::string names = with_name("--case", job.spec.name);
  // A spec that lists its earlier cases runs them by itself.
  if (!outcome.findings.empty() && (job.op != nullptr || job.spec.source.given("after") == nullptr)) {
    for (const std::string& name : outcome.findings[0].after) {
      const std::vector<Job>& among = earlier_.empty() ? jobs : earlier_;
      const auto found =
          std::ranges::find_if(among, [&](const Job& other) { return other.spec.name == name; });
      if (found != among.end()) needed.push_back(&*found);
      names += with_name("--after", name);
    }
  }
  std::set<std::string> sources;
  Index runs = 0;
  bool draws = false;
  for (const Job* const each : needed) {
    const std::string file = each->op != nullptr ? "" : *each->spec.file;
    sources.insert(each->op != nullptr
                       ? "--op " + each->op->name()
                       : shell_word(file.size() > 1 && file.starts_with('-') ? "./" + file : file));
    if (each->op != nullptr) runs = std::max(runs, each->number + 1);
    draws = draws || each->op != nullptr || each->family;
  }
  return fmt::format("gradcheck check {}{}{}{}{}", fmt::join(sources, " "),
                     runs > 0 ? fmt::format(" --runs {}", runs) : "",
                     draws && settings_.bad_indices ? " --bad-indices" : "", names, flags_);
}

}  // namespace gradcheck
