#include "checkers/io/json.h"

#include "checkers/diagnosis/place.h"
#include "checkers/io/json_writer.h"
#include "tool/report/plots_json.h"
#include "tool/report/report.h"
#include "tool/report/versioned.h"

namespace gradcheck {
namespace {

void put_text(JsonOut& json, const char* key, const std::string& text) {
  if (!text.empty()) json[key] = text;
}

void put_mismatch(JsonOut& json, const Mismatch& entry) {
  json["index"] = entry.index;
  json["got"] = json_number(entry.got);
  json["expected"] = json_number(entry.expected);
  json["bound"] = json_number(entry.bound);
}

/// The text members of a finding, and their keys.
constexpr std::array<std::pair<const char*, std::string Finding::*>, 8> finding_texts{
    {{"diagnosis", &Finding::diagnosis},
     {"message", &Finding::message},
     {"source", &Finding::source},
     {"extent", &Finding::extent},
     {"map", &Finding::map},
     {"call", &Finding::call},
     {"traceback", &Finding::traceback},
     {"unplaced", &Finding::unplaced}}};

constexpr std::array<std::pair<const char*, std::string Outcome::*>, 6> outcome_texts{
    {{"reason", &Outcome::reason},
     {"file", &Outcome::file},
     {"call", &Outcome::description},
     {"dtype", &Outcome::dtype},
     {"rerun", &Outcome::rerun},
     {"bad_index", &Outcome::bad_index}}};

constexpr std::array<std::pair<const char*, bool Outcome::*>, 3> outcome_flags{
    {{"refused", &Outcome::was_refused},
     {"empty", &Outcome::is_empty},
     {"cut_short", &Outcome::is_cut_short}}};

JsonOut to_json(const Finding& finding) {
  JsonOut json{{"kind", name_of(finding.kind)}};
  put_text(json, "input", finding.input);
  if (finding.entry) put_mismatch(json, *finding.entry);
  for (const auto& text : finding_texts) put_text(json, text.first, finding.*text.second);
  if (finding.jacobian) put_mismatch(json["jacobian"], *finding.jacobian);
  if (finding.output > 0) json["output"] = finding.output;
  if (finding.order > 1) json["order"] = finding.order;
  if (finding.share) json["share"] = json_number(*finding.share);
  if (!finding.after.empty()) json["after"] = finding.after;
  if (!finding.unexamined.empty()) json["unexamined"] = finding.unexamined;
  if (!finding.is_repeated) json["repeated"] = false;
  if (finding.is_further) json["further"] = true;
  if (finding.way) json["way"] = name_of(*finding.way);
  if (finding.mistake) json["cause"] = mistake_names[static_cast<std::size_t>(*finding.mistake)];
  if (finding.input_value) json["input_value"] = json_number(*finding.input_value);
  if (!finding.ranks.empty()) json["ranks"] = finding.ranks;
  JsonOut& places = json["places"] = JsonOut::array();
  for (const Place& place : finding.places) places.push_back(json_of(place));
  if (finding.plots) json["plots"] = plots_json(*finding.plots);
  return json;
}

JsonOut to_json(const Row& row, bool with_timings) {
  const Outcome& outcome = row.outcome;
  JsonOut json{{"name", outcome.name}, {"op", outcome.op}, {"verdict", name_of(outcome.verdict)}};
  if (outcome.resolution) json["resolution"] = json_number(outcome.resolution->value);
  if (outcome.resolution && outcome.resolution->absolute) json["resolution_is_absolute"] = true;
  JsonOut& findings = json["findings"] = JsonOut::array();
  for (const Finding& finding : outcome.findings) findings.push_back(to_json(finding));
  for (const auto& text : outcome_texts) put_text(json, text.first, outcome.*text.second);
  if (outcome.line > 0) json["line"] = outcome.line;
  json["wrt"] = outcome.wrt;
  for (const Way way : outcome.ways) json["ways"].push_back(name_of(way));
  if (outcome.elements > 0) json["elements"] = outcome.elements;
  if (!outcome.notes.empty()) json["notes"] = outcome.notes;
  put_text(json, "baseline", std::string(change_names[static_cast<std::size_t>(row.change)]));
  put_text(json, "baseline_reason", row.baseline_reason);
  put_text(json, "baseline_difference", row.difference);
  for (const auto& flag : outcome_flags) {
    if (outcome.*flag.second) json[flag.first] = true;
  }
  if (!row.has_run) json["ran"] = false;
  if (row.largest_error > 0) json["largest_error"] = json_number(row.largest_error);
  json["position"] = row.position;
  if (!row.spec.empty()) json["spec"] = JsonOut::parse(row.spec);
  if (with_timings)
    json["timings"] = {{"seconds", outcome.seconds},
                       {"forward_calls", outcome.forward_calls},
                       {"gradient_calls", outcome.gradient_calls}};
  return json;
}

std::string text_in(const Json& json, std::string_view key) {
  return json.find(key) != nullptr ? json.at(key).text(key) : "";
}
Index integer_in(const Json& json, std::string_view key, Index otherwise = 0) {
  return json.find(key) != nullptr ? json.at(key).integer(key) : otherwise;
}
Index count_in(const Json& json, std::string_view key) {
  return std::clamp<Index>(integer_in(json, key), 0, Index{1} << 40);
}
bool flag_in(const Json& json, std::string_view key, bool otherwise = false) {
  return json.find(key) != nullptr ? json.at(key).flag(key) : otherwise;
}

Json::Array items_in(const Json& json, std::string_view key) {
  return json.find(key) != nullptr ? json.at(key).array(key) : Json::Array();
}

std::vector<std::string> texts_in(const Json& json, std::string_view key) {
  std::vector<std::string> texts;
  for (const Json& item : items_in(json, key)) texts.push_back(item.text(key));
  return texts;
}

Ways ways_in(const Json& json) {
  Ways ways;
  for (const Json& name : items_in(json, "ways")) ways.insert(enum_in<Way>(name, way_names, "ways"));
  return ways;
}

Mismatch read_mismatch(const Json& json) {
  Mismatch entry{{},
                 json.at("got").number("got"),
                 json.at("expected").number("expected"),
                 json.at("bound").number("bound")};
  for (const Json& item : items_in(json, "index")) entry.index.push_back(item.integer("index"));
  return entry;
}

Finding read_finding(const Json& json) {
  Finding finding{.kind = enum_in<FindingKind>(json.at("kind"), finding_kind_names, "kind"),
                  .input = text_in(json, "input")};
  if (json.find("got") != nullptr) finding.entry = read_mismatch(json);
  if (const Json* jacobian = json.find("jacobian")) finding.jacobian = read_mismatch(*jacobian);
  for (const auto& text : finding_texts) finding.*text.second = text_in(json, text.first);
  finding.output = static_cast<int>(integer_in(json, "output"));
  finding.order = static_cast<int>(integer_in(json, "order", 1));
  if (const Json* share = json.find("share")) finding.share = share->number("share");
  finding.after = texts_in(json, "after");
  finding.unexamined = texts_in(json, "unexamined");
  finding.is_repeated = flag_in(json, "repeated", true);
  finding.is_further = flag_in(json, "further");
  if (const Json* way = json.find("way")) finding.way = enum_in<Way>(*way, way_names, "way");
  if (const Json* cause = json.find("cause"))
    finding.mistake = enum_in<Mistake>(*cause, mistake_names, "cause");
  if (const Json* value = json.find("input_value")) finding.input_value = value->number("input_value");
  for (const Json& rank : items_in(json, "ranks"))
    finding.ranks.push_back(static_cast<int>(rank.integer("ranks")));
  for (const Json& place : items_in(json, "places")) finding.places.push_back(read_place(place));
  if (const Json* plots = json.find("plots")) finding.plots = read_plots(*plots);
  return finding;
}

Row read_row(const Json& json) {
  Row row;
  Outcome& outcome = row.outcome;
  outcome.name = json.at("name").text("name");
  outcome.op = text_in(json, "op");
  outcome.verdict = enum_in<Verdict>(json.at("verdict"), verdict_names, "verdict");
  if (const Json* resolution = json.find("resolution"))
    outcome.resolution = {resolution->number("resolution"), flag_in(json, "resolution_is_absolute")};
  for (const Json& finding : items_in(json, "findings")) outcome.findings.push_back(read_finding(finding));
  for (const auto& text : outcome_texts) outcome.*text.second = text_in(json, text.first);
  outcome.line = static_cast<int>(integer_in(json, "line"));
  outcome.elements = integer_in(json, "elements");
  outcome.wrt = texts_in(json, "wrt");
  outcome.ways = ways_in(json);
  outcome.notes = texts_in(json, "notes");
  if (const Json* change = json.find("baseline"))
    row.change = enum_in<Change>(*change, change_names, "baseline");
  row.baseline_reason = text_in(json, "baseline_reason");
  row.difference = text_in(json, "baseline_difference");
  for (const auto& flag : outcome_flags) outcome.*flag.second = flag_in(json, flag.first);
  row.has_run = flag_in(json, "ran", true);
  if (const Json* error = json.find("largest_error")) row.largest_error = error->number("largest_error");
  row.position = integer_in(json, "position");
  if (const Json* spec = json.find("spec")) row.spec = spec_text(*spec);
  if (const Json* timings = json.find("timings")) {
    outcome.seconds = timings->at("seconds").number("seconds");
    outcome.forward_calls = integer_in(*timings, "forward_calls");
    outcome.gradient_calls = integer_in(*timings, "gradient_calls");
  }
  return row;
}

void put_counts(const Report& report, JsonOut& head) {
  const Ledger all = report.ledger();
  for (std::size_t v = 0; v < verdict_names.size(); ++v)
    head["summary"][std::string(verdict_names[v])] = all.verdicts[v];
  for (const auto& [key, reason] : report.unlisted.reasons)
    head["reasons"].push_back(
        {{"verdict", name_of(key.first)}, {"reason", reason.example}, {"count", reason.count}});
  if (all.empty_passes > 0) head["empty_passes"] = all.empty_passes;
  if (all.refused + all.accepted > 0)
    head["bad_indices"] = {{"refused", all.refused}, {"accepted", all.accepted}};
}

Ledger read_unlisted(const Json& json, const std::vector<Row>& rows) {
  Ledger ledger;
  for (std::size_t v = 0; v < verdict_names.size(); ++v)
    ledger.verdicts[v] = count_in(json.at("summary"), verdict_names[v]);
  for (const Json& reason : items_in(json, "reasons"))
    ledger.add_reason(enum_in<Verdict>(reason.at("verdict"), verdict_names, "verdict"),
                      {text_in(reason, "reason"), std::max<Index>(count_in(reason, "count"), 1)});
  ledger.empty_passes = count_in(json, "empty_passes");
  if (const Json* bad = json.find("bad_indices")) {
    ledger.refused = count_in(*bad, "refused");
    ledger.accepted = count_in(*bad, "accepted");
  }
  for (const Row& row : rows) {
    if (row.has_run) ledger.take_out(row.outcome);
  }
  return ledger;
}

}  // namespace

std::string spec_text(const Json& spec) {
  if (!spec.is_object()) spec.fail("spec", "a spec is an object");
  return dump_compact(json_attribute(spec.attribute("spec")));
}

std::string render_json(const Report& report) {
  JsonOut head{{"schema", report_schema},
               {"target", {{"name", report.target_name}, {"version", report.target_version}}}};
  put_counts(report, head);
  head["run"] = {{"id", report.run_id},
                 {"cases", report.selected},
                 {"strict", report.strict},
                 {"baseline", report.has_baseline},
                 {"interrupted", report.interrupted}};
  if (report.is_whole) head["run"]["whole"] = true;
  if (!report.paths.empty()) head["run"]["paths"] = report.paths;
  for (const Way way : report.unlisted_ways) head["run"]["ways"].push_back(name_of(way));
  if (report.shard) head["shard"] = {{"index", report.shard->index}, {"count", report.shard->count}};
  if (!report.notes.empty()) head["notes"] = report.notes;
  if (report.coverage) report.coverage->write(head);
  JsonOut& errors = head["errors"] = JsonOut::array();
  for (const InputError& error : report.errors)
    errors.push_back(
        {{"file", error.file}, {"line", error.line}, {"key", error.key}, {"message", error.what()}});
  // One case a line, written one at a time: a large report is never a tree in memory.
  std::string out = dump_readable(head);
  out.resize(out.size() - 3);
  out += ",\n  \"cases\": [";
  for (const Row& row : report.rows)
    out +=
        (&row == report.rows.data() ? "\n    " : ",\n    ") + dump_compact(to_json(row, report.has_timings));
  return out + (report.rows.empty() ? "]\n}\n" : "\n  ]\n}\n");
}

Report parse_report(std::string bytes) {
  const Json json = parse_versioned(std::move(bytes), "report", report_schema);
  Report report;
  report.target_name = json.at("target").at("name", "target").text("target.name");
  report.target_version = text_in(json.at("target"), "version");
  if (const Json* run = json.find("run")) {
    report.run_id = text_in(*run, "id");
    report.selected = integer_in(*run, "cases");
    report.is_whole = flag_in(*run, "whole");
    report.paths = texts_in(*run, "paths");
    report.strict = flag_in(*run, "strict");
    report.unlisted_ways = ways_in(*run);
    report.has_baseline = flag_in(*run, "baseline");
    report.interrupted = flag_in(*run, "interrupted");
  }
  if (const Json* shard = json.find("shard")) {
    const Index index = integer_in(*shard, "index");
    const Index count = integer_in(*shard, "count");
    if (index < 1 || index > count || count > max_shards)
      shard->fail("shard", fmt::format("there is no shard {}/{}", index, count));
    report.shard = Shard{static_cast<int>(index), static_cast<int>(count)};
  }
  report.notes = texts_in(json, "notes");
  report.coverage = Coverage::read(json);
  for (const Json& error : items_in(json, "errors")) {
    report.errors.emplace_back(text_in(error, "message"), static_cast<int>(integer_in(error, "line")),
                               text_in(error, "key"), text_in(error, "file"));
  }
  for (const Json& row : json.at("cases").array("cases")) {
    report.rows.push_back(read_row(row));
    report.has_timings = row.find("timings") != nullptr;
  }
  report.unlisted = read_unlisted(json, report.rows);
  return report;
}

}  // namespace gradcheck
