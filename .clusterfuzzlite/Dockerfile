FROM gcr.io/oss-fuzz-base/base-builder:ubuntu-24-04
# The static OpenBLAS needs libgfortran-dev, which Ubuntu 24.04 names after its GCC.
RUN apt-get update && apt-get install -y --no-install-recommends \
    ninja-build zip libcli11-dev nlohmann-json3-dev libfmt-dev libopenblas-dev libgfortran-13-dev
COPY . $SRC/gradcheck
WORKDIR $SRC/gradcheck
COPY .clusterfuzzlite/build.sh $SRC/
