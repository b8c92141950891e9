# shellcheck shell=bash
# System packages. Each list holds Debian names, and `has_package` tests for one on any system.

# shellcheck disable=SC2034
BUILD_PACKAGES=(g++ cmake ninja-build libcli11-dev nlohmann-json3-dev libfmt-dev libopenblas-dev)
# shellcheck disable=SC2034
FUZZ_PACKAGES=(clang libclang-rt-dev llvm)
# shellcheck disable=SC2034
TEST_PACKAGES=(libgtest-dev libeigen3-dev libceres-dev git nodejs npm python3 python3-venv parallel file dpkg-dev chromium)
# shellcheck disable=SC2034
LINT_PACKAGES=(clang-format clang-tidy shellcheck)

has_header() {
  local header folder
  for header in "$@"; do
    for folder in /usr/include /usr/local/include /usr/include/*-linux-gnu ${CMAKE_PREFIX_PATH:+"${CMAKE_PREFIX_PATH%%:*}/include"}; do
      [[ -e $folder/$header ]] && return 0
    done
  done
  return 1
}

has_command() { command -v "$1" >/dev/null; }

has_package() {
  case $1 in
    g++) has_command c++ ;;
    ninja-build) has_command ninja ;;
    chromium) has_command chromium || has_command chromium-browser || has_command google-chrome ;;
    nodejs) has_command node ;;
    llvm) has_command llvm-symbolizer && has_command llvm-cov ;;
    dpkg-dev) has_command dpkg-shlibdeps || ! has_command dpkg ;;
    libcli11-dev) has_header CLI/CLI.hpp ;;
    nlohmann-json3-dev) has_header nlohmann/json.hpp ;;
    libfmt-dev) has_header fmt/format.h ;;
    libopenblas-dev) has_header openblas_config.h openblas/openblas_config.h ;;
    libgtest-dev) has_header gtest/gtest.h ;;
    libeigen3-dev) has_header eigen3/Eigen/Core ;;
    libceres-dev) has_header ceres/ceres.h ;;
    libclang-rt-dev) has_command clang && [[ -n $(find "$(clang -print-resource-dir)/" -name 'libclang_rt.fuzzer*' 2>/dev/null) ]] ;;
    time) [[ -x /usr/bin/time ]] ;;
    python3-venv) python3 -c 'import ensurepip' 2>/dev/null ;;
    *) has_command "$1" ;;
  esac
}

# Installs those of its arguments that are missing, or says how to.
ensure_packages() {
  local package answer missing=() as_root=()
  for package in "$@"; do has_package "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0

  if ! has_command apt-get; then
    echo "gradcheck needs these packages (Debian names); install your system's and run this again: ${missing[*]}" >&2
    return 2
  fi
  echo "gradcheck needs these packages, and will install them with apt-get: ${missing[*]}" >&2
  if ((EUID != 0)); then
    as_root=(sudo)
    # Standard input may be a spec, so the question goes to the terminal.
    if [[ -z ${CI:-} ]] && ! { printf 'That needs sudo. Go ahead? [y/N] ' >&2 && read -r answer 2>/dev/null </dev/tty && [[ $answer == [yY]* ]]; }; then
      printf '\nNothing was installed. To do it yourself: sudo apt-get install %s\n' "${missing[*]}" >&2
      return 2
    fi
  fi
  "${as_root[@]}" apt-get update >&2 </dev/null || return 2
  if ! apt-cache show libclang-rt-dev >/dev/null 2>&1; then
    missing=("${missing[@]/libclang-rt-dev/clang}") # Older releases ship the runtime with the compiler.
  fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}" >&2 </dev/null || return 2
}
