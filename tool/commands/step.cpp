#include "checkers/io/files.h"
#include "checkers/step/step_check.h"
#include "checkers/step/transcript.h"
#include "tool/commands/commands.h"
#include "tool/publish.h"

namespace gradcheck {
namespace {

JsonOut judge_step(step::Transcript& transcript) {
  step::Judgement judgement = step::check_step(transcript);
  Assessment& assessment = judgement.assessment;
  Outcome outcome;
  outcome.verdict = assessment.verdict();
  outcome.dtype = name_of(transcript.precision);
  if (outcome.verdict == Verdict::pass) outcome.resolution = assessment.resolution;
  if (outcome.verdict == Verdict::inconclusive) outcome.reason = assessment.doubt;
  outcome.notes = std::move(assessment.notes);
  outcome.findings = std::move(assessment.findings);
  Report report;
  report.rows.push_back({std::move(outcome)});
  JsonOut reply{{"case", JsonOut::parse(render_json(report))["cases"][0]}, {"witnesses", JsonOut::array()}};
  for (const step::Slope& witness : judgement.witnesses)
    reply["witnesses"].push_back(transcript.write(witness));
  return reply;
}

JsonOut next_reply(const Json& given) try {
  step::Transcript transcript(given);
  const Json* const witnesses = given.given("witnesses");
  if (witnesses == nullptr) return judge_step(transcript);
  return {{"is_mended", std::ranges::all_of(witnesses->array("witnesses"), [&](const Json& witness) {
             return step::is_mended(transcript, transcript.read_witness(witness));
           })}};
} catch (const step::Unanswered& unanswered) {
  return unanswered.request;
}

}  // namespace

/// For the Python package: the next request to a training step, or the verdict on it.
int run_step(const Settings& settings) {
  emit(dump_compact(next_reply(parse_json(read_file(settings.paths.at(0), 8 * max_text_file_bytes)))),
       settings);
  return 0;
}

}  // namespace gradcheck
