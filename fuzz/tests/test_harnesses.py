import json
import os

import pytest
from support import ROOT, must, shell

SEEDS = ROOT / "corpora/seeds"


@pytest.mark.parametrize("name", sorted(path.name for path in SEEDS.iterdir()))
def test_the_seeds_replay_and_brief_fuzzing_finds_nothing(tmp_path, name):
    done = shell(
        ROOT / "scripts/fuzz", name, "-runs=20000", "-seed=1", env={**os.environ, "GRADCHECK_FUZZ_DIR": str(tmp_path)}
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert f"files found in {SEEDS / name}" in done.stderr


def test_stored_inputs_keep_their_meaning(tmp_path):
    """A change to a generator's order of choices would break users' corpora, and shows here."""
    (tmp_path / "input").write_bytes(b"gather\n" + bytes([5, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 1, 2, 1, 1, 0, 0, 1, 2]))
    spec = json.loads(must(ROOT / "scripts/fuzz", "spec-of", "ops", tmp_path / "input"))
    assert [
        spec["op"],
        spec["inputs"]["x"]["shape"],
        spec["inputs"]["indices"]["data"],
        spec.get("attrs"),
        spec["expect"],
    ] == ["gather", [2, 3], [-1, 0, 0], {"axis": 1}, {"error": "index_out_of_range"}]


def test_the_small_quarantine_shows_a_use_after_free_across_other_allocations(tmp_path):
    (tmp_path / "stale.c").write_text("""
        #include <stdlib.h>
        int main(void) {
          char* stale = malloc(64);
          free(stale);
          for (int i = 0; i < 100; ++i) free(malloc(256));
          for (int i = 0; i < 1000; ++i) *(char*)malloc(64) = 0;
          return *stale;
        }
    """)
    options = ROOT / "fuzz/harness/asan_options.c"
    must("clang", "-fsanitize=address", tmp_path / "stale.c", options, "-o", tmp_path / "stale")
    assert "heap-use-after-free" in shell(tmp_path / "stale").stderr
