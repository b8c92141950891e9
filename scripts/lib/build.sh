# shellcheck shell=bash
# Sourced by every script: where things are, and how a preset is built.

ROOT=$(cd -P "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export GRADCHECK_CACHE=${GRADCHECK_CACHE:-$ROOT/.cache}
# shellcheck source=scripts/lib/packages.sh
source "$ROOT/scripts/lib/packages.sh"

# build_preset PRESET FOLDER "TARGET..." [CMAKE OPTION...]: prints to stderr, and only if there is work.
build_preset() (
  preset=$1 folder=$ROOT/$2
  read -ra targets <<<"$3"
  shift 3
  cd "$ROOT" && mkdir -p "$folder" || exit 2
  # Shards that start together must not build together.
  exec 9>"$folder/.lock" </dev/null >&2
  if has_command flock; then flock 9; fi
  if [[ ! -f $folder/build.ninja && ! -f $folder/Makefile ]]; then
    cmake --preset "$preset" --log-level=WARNING "$@" || exit 2
  elif (($# > 0)); then
    cmake -S . -B "$folder" --log-level=WARNING "$@" || exit 2
  fi
  cmake --build "$folder" -j "$(nproc)" --target "${targets[@]}" | sed -u -E '/no work to do|Re-checking globbed/d'
  ((PIPESTATUS[0] == 0)) || exit 2
)
