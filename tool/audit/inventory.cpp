#include "tool/audit/inventory.h"

#include "ops/parallel.h"
#include "tool/destinations.h"
#include "tool/selection.h"
#include "tool/suite_files.h"

namespace gradcheck {
namespace {

std::vector<std::string> reply_texts(const Json& reply, std::string_view key) {
  std::vector<std::string> texts;
  if (const Json* list = reply.find(key)) {
    for (const Json& item : list->array(key)) texts.push_back(item.text(key));
  }
  return texts;
}

std::vector<Case> samples_of(JsonOut request, std::uint64_t seed, Targets& targets) {
  SpecList list;
  try {
    request.update({{"request", "samples"}, {"seed", seed % INT32_MAX}});
    const Json reply = targets.ask(request);
    if (const std::string& text = reply.at("specs").text("specs"); !text.empty())
      add_specs(text, "samples", list);
  } catch (const TargetLost&) {
    // Sparse samples are tried first. One that crashes must come up as a case.
    if (request.contains("format") && request.emplace("untried", true).second)
      return samples_of(request, seed, targets);
    return {};  // The op is then reported as having no case.
  }
  std::vector<Case> samples;
  for (const Spec& spec : list.specs) {
    try {
      samples.push_back(read_case(spec, targets.read_options()));
    } catch (const InputError&) {
      continue;  // Its values do not fit in `--dtype`, or it is beyond the limits of a spec.
    }
  }
  return samples;
}

std::optional<SparseFormat> first_format_of(const Case& example) {
  for (std::size_t i = 0; i < example.inputs.size(); ++i) {
    if (const SparsePattern* const pattern = example.pattern_of(i)) return pattern->format;
  }
  return std::nullopt;
}

/// A format that crashes the forward pass counts too.
std::vector<SparseFormat> formats_taken(const std::string& op, std::vector<SparseFormat> among,
                                        Targets& targets) {
  std::vector<std::string_view> names;
  names.reserve(among.size());
  for (const SparseFormat format : among) names.push_back(name_of(format));
  try {
    const std::vector<std::string> taken =
        reply_texts(targets.ask({{"request", "formats"}, {"op", op}, {"among", names}}), "formats");
    std::erase_if(among,
                  [&](SparseFormat format) { return std::ranges::count(taken, name_of(format)) == 0; });
  } catch (const TargetLost&) {
    if (among.size() > 1)
      std::erase_if(among, [&](SparseFormat format) { return formats_taken(op, {format}, targets).empty(); });
  }
  return among;
}

}  // namespace

Inventory::Inventory(const Settings& settings, const SourceSettings& shared, Targets& targets)
    : settings_(settings), shared_(shared), targets_(targets) {
  const bool is_whole_api = settings.paths.empty();
  const TargetInfo before = targets.info();
  SpecList list = is_whole_api ? suite_specs(before.name) : load_protected_specs(settings.paths, settings);
  if (targets.is_native() && is_whole_api) list = {};
  is_whole_api ? targets.open_suites() : open_suites_for(list.specs, targets);
  const TargetInfo& info = targets.info();
  const bool has_api = is_whole_api && info.ops.size() > before.ops.size();

  const Json api = targets.ask({{"request", "api"}, {"others", has_api}});
  errors = std::move(list.errors);
  for (const std::string& problem : reply_texts(api, "problems")) errors.emplace_back(problem);
  if (const Json* aliases = api.find("aliases")) {
    for (const auto& alias : aliases->object("aliases")) aliases_[alias.first] = alias.second.text("aliases");
  }
  for (const Spec& spec : list.specs) add_spec(spec);
  const std::vector<std::string> sampled =
      is_whole_api ? reply_texts(api, "sampled") : std::vector<std::string>();
  for (const std::string& op : sampled) add_sampled(op);
  add_sampled_pairs(sampled);
  for (const Op& op : catalogue()) {
    const bool is_offered = is_whole_api && info.ops.contains(op.name()) && is_named(op.name());
    OpCases* const cases = is_offered ? cases_of(op.name()) : nullptr;
    if (cases != nullptr) cases->add(op);
    // On a framework it calls a function that is counted under its own name.
    if (cases != nullptr && has_api && !info.is_users_own(op.name())) functions.erase(op.name());
  }
  const auto is_wanted = [&](const std::string& op) {
    return is_asked_for(op) && is_named(op) && is_in_shard(op);
  };
  for (const auto& op : is_whole_api ? info.ops : before.ops) {
    if (op.second.users_own && !in_all_shards_.contains(op.first) && is_wanted(op.first))
      without_spec.insert(op.first);
  }
  if (has_api) std::ranges::copy_if(reply_texts(api, "others"), std::back_inserter(others), is_wanted);
  if (is_whole_api) {
    for (const auto& op : info.ops) op_names_.insert(op.first);
    for (const std::string& op : reply_texts(api, "others")) op_names_.insert(op);
  }
  if (is_whole_api) case_names_.insert(op_names_.begin(), op_names_.end());
  std::ranges::move(unmatched("--op", settings.ops, {op_names_.begin(), op_names_.end()}, names_op),
                    std::back_inserter(errors));
  std::ranges::move(
      unmatched("--case", settings.cases, {case_names_.begin(), case_names_.end()}, matches_glob),
      std::back_inserter(errors));
  if (in_all_shards_.empty() && errors.empty()) {
    throw InputError(settings.ops.empty() && settings.cases.empty()
                         ? "there is nothing to audit: give the specs of your ops as PATH"
                         : "there is nothing to audit: no op with a spec matches --op and --case");
  }
  put_in_order();
}

bool Inventory::is_asked_for(const std::string& op, std::optional<SparseFormat> format) const {
  return settings_.ops.empty() || std::ranges::any_of(settings_.ops, [&](const std::string& pattern) {
           return names_op(pattern, op) || matches_glob(pattern, pair_name(op, format));
         });
}

bool Inventory::is_named(const std::string& name) const {
  return settings_.cases.empty() || std::ranges::any_of(settings_.cases, [&](const std::string& glob) {
           return matches_glob(glob, name);
         });
}

bool Inventory::is_in_shard(const std::string& op) const {
  const Shard shard = settings_.shard.value_or(Shard());
  return static_cast<int>(stable_hash(aliases_.contains(op) ? aliases_.at(op) : op) % shard.count) + 1 ==
         shard.index;
}

OpCases* Inventory::cases_of(const std::string& op, std::optional<SparseFormat> format) {
  op_names_.insert({op, pair_name(op, format)});
  if (!is_asked_for(op, format)) return nullptr;
  in_all_shards_.insert(op);
  if (!is_in_shard(op)) return nullptr;
  functions.emplace(op, op);
  return &by_name_.try_emplace(pair_name(op, format), op, format, shared_, targets_.info()).first->second;
}

void Inventory::add_spec(const Spec& spec) {
  throw_if_interrupted();
  case_names_.insert({spec.name, spec.name.substr(0, spec.name.find('['))});
  if (!settings_.paths.empty() && spec.combination == 0)
    content_ = random_bits(content_, spec.content_hash());
  if (!is_named(spec.name.substr(0, spec.name.find('['))) && !is_named(spec.name)) return;
  try {
    const auto family = std::make_shared<const CaseFamily>(spec, targets_.read_options());
    const Case& example = family->example();
    if (!settings_.paths.empty() && is_asked_for(example.op_label(), first_format_of(example)))
      require_known_ops(example, targets_.info());
    OpCases* const cases = example.numeric && !example.expect.error
                               ? cases_of(example.op_label(), first_format_of(example))
                               : nullptr;
    if (cases == nullptr) return;
    if (settings_.paths.empty()) cases->allow_complex_numbers();
    is_family(spec) ? cases->add(family) : cases->add(example);
    if (!std::ranges::all_of(example.nodes,
                             [&](const Node& node) { return targets_.info().ops.contains(node.op); }))
      absent.insert(example.op_label());
  } catch (const InputError& error) {
    errors.push_back(error);
  }
}

void Inventory::add_sampled(const std::string& op) {
  if (OpCases* const cases = is_named(op) ? cases_of(op) : nullptr)
    cases->add([op, &targets = targets_](std::uint64_t seed) {
      return samples_of({{"op", op}}, seed, targets);
    });
}

void Inventory::add_sampled_pairs(const std::vector<std::string>& sampled) {
  std::vector<std::vector<SparseFormat>> formats(sampled.size(), targets_.info().formats);
  parallel_for(std::ssize(sampled), [&](Index k) {
    throw_if_interrupted();
    const std::string& op = sampled[k];
    std::erase_if(formats[k], [&](SparseFormat format) {
      return !is_named(op) || !is_asked_for(op, format) || by_name_.contains(pair_name(op, format));
    });
    if (!formats[k].empty()) formats[k] = formats_taken(op, formats[k], targets_);
  });
  for (std::size_t k = 0; k < sampled.size(); ++k) {
    for (const SparseFormat format : formats[k]) {
      const JsonOut request{{"op", sampled[k]}, {"format", name_of(format)}};
      if (OpCases* const cases = cases_of(sampled[k], format))
        cases->add([request, &targets = targets_](std::uint64_t seed) {
          return samples_of(request, seed, targets);
        });
    }
  }
}

void Inventory::put_in_order() {
  std::map<std::string, std::string> first_names;
  for (auto& [op, function] : functions)
    function = first_names.try_emplace(aliases_.contains(op) ? aliases_.at(op) : op, op).first->second;
  std::map<std::tuple<bool, std::uint64_t, std::string>, OpCases*> ordered;
  for (auto& [name, cases] : by_name_) {
    if (!absent.contains(cases.op()))
      ordered[{!functions.contains(cases.op()), stable_hash(name, settings_.options.seed), name}] = &cases;
  }
  ops.reserve(ordered.size());
  for (const auto& entry : ordered) ops.push_back(std::move(*entry.second));

  std::uint64_t hash = stable_hash(
      fmt::format("audit {} {} {}", settings_.runs.value_or(0), settings_.time.value_or(0), content_),
      hash_of_run(settings_));
  for (const std::string& skipped : settings_.skip) hash = stable_hash(skipped, hash);
  for (const std::string& op : in_all_shards_) hash = stable_hash(op, hash);
  run_id = fmt::format("{:016x}", hash);
  total = std::ssize(in_all_shards_);
}

}  // namespace gradcheck
