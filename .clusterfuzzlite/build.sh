#!/usr/bin/env bash
# ClusterFuzzLite sets the compilers, their sanitizer flags, $LIB_FUZZING_ENGINE, $WORK and $OUT.
set -euo pipefail

# The harnesses run in another image, so they must not need this one's shared libraries.
cmake -S . -B "$WORK/build" -G Ninja -DCMAKE_BUILD_TYPE=None -DGRADCHECK_FUZZ=ON \
  -DOPENBLAS_LIBRARY='-l:libopenblas.a;-l:libgfortran.a;-l:libquadmath.a'
cmake --build "$WORK/build" --target harnesses
for seeds in corpora/seeds/*/; do
  name=fuzz_$(basename "$seeds")
  cp "$WORK/build/$name" "$OUT/"
  zip -qj "$OUT/${name}_seed_corpus.zip" "$seeds"*
done
