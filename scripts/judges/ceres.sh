#!/usr/bin/env bash
# Scores the C++ interface beside ceres::GradientChecker. An argument is the seed of the points.
set -euo pipefail
# shellcheck source=scripts/lib/build.sh
source "$(dirname "$0")/../lib/build.sh"

ensure_packages "${BUILD_PACKAGES[@]}" libeigen3-dev libceres-dev
build_preset release build gradcheck_cpp
cd "$ROOT"
c++ -std=c++20 -O2 -DNDEBUG -Wall -Wextra -isystem /usr/include/eigen3 -I tool/cpp/include scripts/judges/ceres_{costs,score}.cpp \
  build/libgradcheck.a -lceres -lglog -lfmt -o build/ceres_score
exec build/ceres_score "$@"
