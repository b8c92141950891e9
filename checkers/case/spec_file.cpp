#include "checkers/case/spec_file.h"

#include <filesystem>

#include "checkers/case/spellings.h"
#include "checkers/interrupt.h"
#include "checkers/io/files.h"
#include "ops/random.h"

namespace gradcheck {
namespace {

namespace fs = std::filesystem;

/// A hash of what a case means: key order, spelling and `2.0` for `2` do not change it.
std::uint64_t content_hash(const Json& json, std::string_view key) {
  std::uint64_t hash = json.is_array() ? 1 : 2;
  throw_if_interrupted();
  if (json.is_object()) {
    for (const auto& member : json.object(key)) {
      if (key.empty() && (member.first == "note" || member.first == "name" || member.first == "$schema" ||
                          member.first == "sweep"))
        continue;
      hash += stable_hash(squashed(member.first),
                          content_hash(member.second, member.first.empty() ? "." : member.first));
    }
  } else if (json.is_array()) {
    for (const Json& item : json.array(key)) hash = random_bits(hash, content_hash(item, "[]"));
  } else if (const Op* op =
                 key == "op" && json.is_text() ? find_op_by_any_spelling(json.text(key)) : nullptr) {
    hash = stable_hash(op->name());
  } else if (const std::optional<DType> dtype =
                 key == "dtype" && json.is_text() ? parse_dtype(json.text(key)) : std::nullopt) {
    hash = stable_hash(name_of(*dtype));
  } else {
    hash = stable_hash(to_string(json.attribute(key)));
  }
  return hash;
}

std::string base_name(const Json& source) {
  const Json* const name = source.find("name");
  if (name != nullptr && !name->is_null() && !name->text("name").empty()) return name->text("name");
  const Json* const op = source.find("op");
  const Op* const known = op != nullptr ? find_op_by_any_spelling(op->text("op")) : nullptr;
  const std::string label = known != nullptr ? known->name() : (op != nullptr ? op->text("op") : "graph");
  return fmt::format("{}/{:012x}", label, content_hash(source, "") >> 16);
}

/// A copy of `json` with the member at a dotted path set. Missing objects on the way are made.
Json with_member(const Json& json, std::string_view path, const Json& value, const std::string& key) {
  if (path.empty()) return value;
  const std::string_view step = path.substr(0, path.find('.'));
  const std::string_view rest = path.substr(std::min(step.size() + 1, path.size()));
  if (json.is_array()) {
    Json::Array items = json.array(key);
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (std::to_string(i) != step) continue;
      items[i] = with_member(items[i], rest, value, key);
      return {std::make_shared<const Json::Array>(std::move(items)), json.line()};
    }
  }
  if (!json.is_null() && !json.is_object())
    value.fail(key, fmt::format("the path leads nowhere: '{}' is not inside an object", step));
  Json::Object members = json.is_null() ? Json::Object() : json.object(key);
  auto member = std::ranges::find(members, step, &Json::Object::value_type::first);
  if (member == members.end()) member = members.emplace(members.end(), step, Json());
  member->second = with_member(member->second, rest, value, key);
  return {std::make_shared<const Json::Object>(std::move(members)),
          json.is_null() ? value.line() : json.line()};
}

/// Calls `visit(path, value)` for each swept path; the last path changes fastest.
template <class Visit>
void for_each_choice(const Json& sweep, Index combination, const Visit& visit) {
  Index block = 1;
  for (const auto& axis : sweep.object("sweep")) block *= std::ssize(axis.second.array("sweep"));
  for (const auto& axis : sweep.object("sweep")) {
    const Json::Array& values = axis.second.array("sweep");
    block /= std::ssize(values);
    visit(axis.first, values[combination / block % std::ssize(values)]);
  }
}

Index sweep_size(const Json& sweep) {
  Index count = 1;
  for (const auto& axis : sweep.object("sweep")) {
    const std::string key = "sweep." + axis.first;
    if (axis.first.empty() || std::ranges::count(axis.first, '.') >= max_json_depth)
      axis.second.fail(key, "this is not a path such as attrs.axis");
    if (axis.second.array(key).empty()) axis.second.fail(key, "an empty list would leave no case to check");
    count *= std::ssize(axis.second.array(key));
    if (count > max_sweep_cases)
      sweep.fail("sweep", fmt::format("the sweep is over the limit of {} cases", max_sweep_cases));
  }
  return count;
}

/// It stands for all the cases of its sweep, whose number is its `combination` until they are made.
void add_source(const Json& source, const std::shared_ptr<const std::string>& file,
                std::vector<Spec>& sources) {
  if (!source.is_object()) source.fail("", R"(a case is an object with an "op" or a "graph")");
  const Json* const sweep = source.find("sweep");
  sources.push_back({base_name(source), file, source, sweep != nullptr ? sweep_size(*sweep) : 1});
}

void add_cases(const Spec& unswept, SpecList& list) {
  const std::string& name = unswept.name;
  const Json* const sweep = unswept.source.find("sweep");
  for (Index combination = 0; combination < unswept.combination; ++combination) {
    throw_if_interrupted();
    std::string choices;
    if (sweep != nullptr) {
      for_each_choice(*sweep, combination, [&](const std::string& path, const Json& value) {
        constexpr std::size_t readable = 48;
        std::string text = value.is_text() ? value.text(path) : to_string(value.attribute(path));
        if (text.size() > readable) text = fmt::format("{:08x}", stable_hash(text) >> 32);
        std::erase(text, ' ');
        choices += fmt::format("{}{}={}", choices.empty() ? "" : ",", path, text);
      });
    }
    list.specs.push_back({choices.empty() ? name : fmt::format("{}[{}]", name, choices), unswept.file,
                          unswept.source, combination});
  }
}

/// Makes the cases, unless there are too many.
void add_all(const std::vector<Spec>& sources, SpecList& list) {
  std::size_t count = list.specs.size();
  for (const Spec& source : sources) {
    if ((count += source.combination) <= max_run_cases) continue;
    list.errors.emplace_back(fmt::format("the run is over the limit of {} cases", max_run_cases),
                             source.source.line(), "", *source.file);
    return;
  }
  for (const Spec& source : sources) {
    try {
      add_cases(source, list);
    } catch (const InputError& error) {
      list.errors.push_back(error.in_file(*source.file));
    }
  }
}

void read_sources(std::string bytes, const std::string& file, std::vector<Spec>& sources, SpecList& list) {
  const auto shared_file = std::make_shared<const std::string>(file);
  const auto report = [&](const InputError& error) { list.errors.push_back(error.in_file(file)); };
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const InputError& error) {
      report(error);
    }
  };
  attempt([&] {
    for (const Json& value : parse_json_values(std::move(bytes), report)) {
      const Json* const wrapped = value.find("cases");
      if (wrapped != nullptr) value.allow_only({"cases", "$schema", "name", "note"}, "");
      const Json::Array single{value};
      for (const Json& source :
           wrapped != nullptr ? wrapped->array("cases") : (value.is_array() ? value.array("") : single)) {
        attempt([&] { add_source(source, shared_file, sources); });
      }
    }
  });
}

std::vector<std::string> files_below(const std::string& folder, const std::vector<std::string>& not_specs) {
  std::vector<std::string> files;
  for (auto entry = fs::recursive_directory_iterator(folder); entry != fs::recursive_directory_iterator();
       ++entry) {
    const fs::path& path = entry->path();
    const std::string extension = squashed(path.extension().string());
    std::error_code missing;
    if (path.filename().string().starts_with('.') || path.filename() == "node_modules") {
      entry.disable_recursion_pending();
    } else if ((extension == ".json" || extension == ".jsonl") && !entry->is_directory() &&
               std::ranges::none_of(not_specs, [&](const std::string& other) {
                 return fs::equivalent(path, other, missing);
               })) {
      files.push_back(path.string());
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace

Json Spec::json() const {
  Json result = source;
  if (const Json* sweep = source.find("sweep")) {
    for_each_choice(*sweep, combination, [&](const std::string& path, const Json& value) {
      result = with_member(result, path, value, "sweep." + path);
    });
  }
  return result;
}

std::uint64_t Spec::content_hash() const try {
  return gradcheck::content_hash(source, "");
} catch (const InputError&) {
  return 0;  // Reading it will report what is wrong.
}

void add_specs(std::string bytes, const std::string& file, SpecList& list) {
  std::vector<Spec> sources;
  read_sources(std::move(bytes), file, sources, list);
  add_all(sources, list);
}

SpecList load_specs(const std::vector<std::string>& paths, const std::vector<std::string>& not_specs) {
  SpecList list;
  std::vector<Spec> sources;
  for (const std::string& path : paths) {
    std::vector<std::string> files{path};
    try {
      if (std::error_code missing; path != "-" && fs::is_directory(path, missing))
        files = files_below(path, not_specs);
    } catch (const fs::filesystem_error& error) {
      list.errors.emplace_back("cannot list it: " + error.code().message(), 0, "", path);
      continue;
    }
    for (const std::string& file : files) {
      list.files.push_back(file);
      try {
        read_sources(read_file(file), file, sources, list);
      } catch (const InputError& error) {
        list.errors.push_back(error);
      } catch (const std::bad_alloc&) {
        list.errors.emplace_back("there is not enough memory to read the file", 0, "", file);
      }
    }
  }
  add_all(sources, list);
  return list;
}

}  // namespace gradcheck
