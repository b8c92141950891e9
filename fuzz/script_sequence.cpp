#include "fuzz/script_sequence.h"

#include <fmt/format.h>

namespace gradcheck {
namespace {

constexpr std::string_view python_sequence =
    R"(# Exits non-zero while the fault exists. It needs earlier calls in the same process, so these scripts run in turn.
import contextlib
import functools
import io
import runpy
import sys

EARLIER = [{}]
LAST = {}

runpy.run_path = functools.cache(runpy.run_path)  # The ops keep their state from one script to the next.


def run(script):
    try:
        exec(script, {{"__name__": "__main__"}})
    except SystemExit as end:
        return end.code


for script in EARLIER:
    with contextlib.redirect_stdout(io.StringIO()):
        run(script)
sys.exit(any(run(LAST) for _ in range({})))
)";

constexpr std::string_view node_sequence =
    R"(// Exits non-zero while the fault exists. It needs earlier calls in the same process, so these scripts run in turn.
const EARLIER = [{}];
const LAST = {};

const run = (script, log) => new Promise((exit) => {{
  new Function('process', 'console', script)(Object.create(process, {{exit: {{value: exit}}}}), {{...console, log}});
}});

(async () => {{
  for (const script of EARLIER) await run(script, () => {{}});
  for (let round = 0; round < {}; ++round) {{
    if (await run(LAST, console.log)) process.exit(1);
  }}
  process.exit(0);
}})();
)";

std::string literal_of(std::string_view script, std::string_view quote) {
  std::string text(quote);
  for (const char c : script) {
    if (c == '\\' || c == quote[0] || (c == '$' && quote[0] == '`')) text += '\\';
    text += c;
  }
  return text.append(quote);
}

}  // namespace

std::string in_one_process(const Sequence& sequence, const std::string& last) {
  const bool is_python = last.starts_with("# ");
  if (!is_python && !last.starts_with("// ")) return last;
  const std::string_view quote = is_python ? R"(""")" : "`";
  std::string earlier;
  for (const std::string& script : sequence.earlier) earlier += literal_of(script, quote) + ", ";
  return fmt::format(fmt::runtime(is_python ? python_sequence : node_sequence), earlier,
                     literal_of(last, quote), sequence.rounds);
}

}  // namespace gradcheck
