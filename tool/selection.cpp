#include "tool/selection.h"

#include <fnmatch.h>

#include <charconv>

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

bool uses_op(const Spec& spec, const std::vector<std::string>& patterns) {
  return has_op(spec, [&](const std::string& op) {
    return std::ranges::any_of(patterns, [&](const std::string& p) { return names_op(p, op); });
  });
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
        pattern, did_you_mean(pattern, names)));
  }
  return ops;
}

Selection::Selection(const Settings& settings, Targets& targets)
    : settings_(settings),
      targets_(targets),
      read_options_(targets.read_options()),
      flags_(flags_for_rerun(settings)) {
  if (settings.paths.empty() && settings.ops.empty())
    throw InputError("nothing to run: give spec files or folders, or --op GLOB for generated cases");
  if (settings.paths.empty()) add_generated();
  SpecList list = load_protected_specs(settings.paths, settings);
  errors = std::move(list.errors);
  open_suites_for(list.specs, targets);
  for (Spec& spec : list.specs) {
    throw_if_interrupted();
    if (!settings.ops.empty() && !uses_op(spec, settings.ops)) continue;
    if (is_family(spec)) {
      add_members(spec);
    } else {
      jobs.push_back({std::move(spec)});
    }
  }
  if (!settings.cases.empty()) {
    // A name that exists is meant literally, even if it holds * or [.
    std::vector<std::string> globs = settings.cases;
    for (const Job& job : jobs) std::erase(globs, job.spec.name);
    std::erase_if(jobs, [&](const Job& job) {
      return !job.family && std::ranges::find(settings.cases, job.spec.name) == settings.cases.end() &&
             std::ranges::none_of(globs,
                                  [&](const std::string& glob) { return matches_glob(glob, job.spec.name); });
    });
  }
  std::uint64_t hash = stable_hash(settings.bad_indices ? "bad indices" : "", hash_of(settings));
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

Index Selection::runs_of_each() const { return settings_.runs.value_or(targets_.is_native() ? 100 : 25); }

bool Selection::wants_bad_index(Index number) const {
  return number % 3 == 2 && (targets_.is_native() || settings_.bad_indices);
}

/// Those that `--case` keeps. It may name the whole family, or a member past `--runs`.
void Selection::add_members(const Spec& spec) {
  const Index runs = settings_.command == "fuzz" ? 1 : runs_of_each();
  if (runs > static_cast<Index>(max_run_cases) - std::ssize(jobs))
    throw InputError(fmt::format("--runs takes the run over the limit of {} cases", max_run_cases));
  const auto name_of_member = [&](Index number) {
    return CaseFamily::member_name(spec.name, std::to_string(number));
  };
  std::set<Index> numbers;
  for (const std::string& pattern : settings_.cases.empty() ? std::vector{spec.name} : settings_.cases) {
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
    const auto is_offered = [&](const Node& node) { return targets_.info().ops.contains(node.op); };
    for (const Index number : numbers) {
      jobs.push_back(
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

void Selection::add_generated() {
  const Index runs = runs_of_each();
  const std::vector<const Op*> ops = ops_matching(settings_.ops);
  if (runs > static_cast<Index>(max_run_cases / ops.size()))
    throw InputError(fmt::format("--runs takes the run over the limit of {} cases", max_run_cases));
  for (const Op* op : ops) {
    // One case is enough to say that the target lacks the op.
    const Index count = targets_.info().ops.contains(op->name()) ? runs : 1;
    for (Index number = 0; number < count; ++number)
      jobs.push_back({{fmt::format("{}/generated-{}", op->name(), number), nullptr, {}}, op, number});
  }
}

Case Selection::make(const Job& job) const {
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

std::string Selection::rerun(const Job& job) const {
  std::string source;
  if (job.op != nullptr) {
    source = fmt::format("--op {} --runs {}{}", job.op->name(), job.number + 1,
                         settings_.bad_indices ? " --bad-indices" : "");
  } else {
    const std::string& file = *job.spec.file;
    source = shell_word(file.size() > 1 && file.starts_with('-') ? "./" + file : file);
    if (job.family && settings_.bad_indices) source += " --bad-indices";
  }
  return fmt::format("gradcheck check {} --case{}{}{}", source, job.spec.name.starts_with('-') ? '=' : ' ',
                     shell_word(job.spec.name), flags_);
}

}  // namespace gradcheck
