#include "tool/suite_files.h"

#include "checkers/io/json_writer.h"

namespace gradcheck {

extern const char* const suite_bundle;

namespace {

/// By their path in the bundle.
std::map<std::string, std::string> suite_files(std::string_view framework) {
  const std::string folder = std::string(framework.substr(0, framework.find('-'))) + "/";
  const Json bundle = parse_json(suite_bundle);
  std::map<std::string, std::string> files;
  for (const auto& file : bundle.object("")) {
    if (file.first.starts_with(folder)) files.emplace(file.first, file.second.text(file.first));
  }
  return files;
}

}  // namespace

std::string suites_request(std::string_view framework) {
  JsonOut request{{"request", "suites"}, {"files", JsonOut::object()}};
  for (const auto& [path, text] : suite_files(framework)) {
    if (!path.ends_with(".jsonl")) request["files"][path.substr(path.find('/') + 1)] = text;
  }
  return dump_compact(request);
}

SpecList suite_specs(std::string_view framework) {
  SpecList list;
  for (const auto& [path, text] : suite_files(framework)) {
    if (path.ends_with(".jsonl")) add_specs(text, "suites/" + path, list);
  }
  return list;
}

}  // namespace gradcheck
