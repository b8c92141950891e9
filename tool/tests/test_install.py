import json
import os
import shutil

import pytest
from support import ROOT, gradcheck, must, on, shell

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(mine C)
find_package(gradcheck REQUIRED)
enable_testing()
gradcheck_add_plugin(kernels gather_scatter.c)
gradcheck_add_fuzzer(fuzz_kernels gather_scatter.c)
gradcheck_add_fuzzer(fuzz_family csr_matmul.c SPECS csr_matmul.json)
gradcheck_add_test(plugin TARGET kernels ARGS --op gather --runs 20)
gradcheck_add_test(specs SPECS gather.json sweep.json SHARDS 2)
"""


@pytest.mark.parametrize("way", ["cmake", "TGZ", "DEB"])
def test_an_installation_works_by_itself(tmp_path, way):
    prefix = tmp_path / "some where"
    if way == "cmake":
        must("cmake", "--install", ROOT / "build", "--prefix", prefix)
    elif way == "DEB" and not shutil.which("dpkg-deb"):
        pytest.skip("this system has no dpkg")
    else:
        must("cpack", "-G", way, "--config", ROOT / "build/CPackConfig.cmake", "-B", tmp_path / "packages")
        package = next((tmp_path / "packages").glob("gradcheck*"))
        prefix.mkdir()
        must(*(["dpkg-deb", "-x", package, prefix] if way == "DEB" else ["tar", "xf", package, "-C", prefix]))
        prefix = next(prefix.iterdir())
    for path in prefix.rglob("*"):
        assert path.is_dir() or os.fsencode(ROOT) + b"/" not in path.read_bytes(), path
    project = shutil.copytree(prefix / "share/gradcheck/examples", tmp_path / "project")
    for flags in [[], on("tfjs"), on("torch")]:
        assert "1 pass" in must(prefix / "bin/gradcheck", "check", "gather.json", *flags, cwd=project)

    (project / "CMakeLists.txt").write_text(PROJECT)
    must(
        "cmake",
        "-G",
        "Ninja",
        "-S",
        project,
        "-B",
        tmp_path / "build",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        "-DCMAKE_C_COMPILER=clang",
    )
    must("cmake", "--build", tmp_path / "build")
    assert "0 tests failed out of 3" in must("ctest", "--test-dir", tmp_path / "build")
    for fuzzer in ["fuzz_kernels", "fuzz_family"]:
        assert "Done 200 runs" in shell(tmp_path / "build" / fuzzer, "-runs=200", "-seed=1", cwd=tmp_path).stderr
    if way == "cmake":
        example = tmp_path / "example"
        must("cmake", "-G", "Ninja", "-S", project / "cpp", "-B", example, f"-DCMAKE_PREFIX_PATH={prefix}")
        must("cmake", "--build", example)
        assert "0 tests failed out of 2" in must("ctest", "--test-dir", example)
        assert "blas" not in must("ldd", example / "arm")


def test_nothing_leaks_into_a_project_that_fetches_this_one(tmp_path):
    source = ["-DGRADCHECK_URL=unused", f"-DFETCHCONTENT_SOURCE_DIR_GRADCHECK={ROOT}"]
    must("cmake", "-G", "Ninja", "-S", ROOT / "tool/cpp/example", "-B", tmp_path, *source)
    cache = (tmp_path / "CMakeCache.txt").read_text()
    assert "CMAKE_BUILD_TYPE:STRING=\n" in cache
    assert [word for word in ["UNITY", "GRADCHECK_TESTS", "OPENBLAS", "CLI11", "GTest"] if word in cache] == []
    commands = must("ninja", "-C", tmp_path, "-t", "commands").splitlines()
    (own,) = [command for command in commands if command.endswith("arm.cpp")]
    assert " -W" not in own and " -O" not in own and " -f" not in own
    assert "libgradcheck.a" in commands[-1] and "blas" not in commands[-1]
    assert "Total Tests: 2" in must("ctest", "--test-dir", tmp_path, "-N")
    assert must("cmake", "--install", tmp_path, "--prefix", tmp_path / "prefix") and not (tmp_path / "prefix").exists()


# Stands before OpenBLAS, says which build that is, and exits if two threads factorise at once.
WATCHED_BLAS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>
int openblas_get_parallel(void) { return PARALLEL; }
void dgetrf_(int* m, int* n, double* a, int* lda, int* pivots, int* info) {
  static _Atomic int inside, calls;
  if (inside++ > 0) _exit(42);
  if (calls++ < 500) usleep(1000);
  ((__typeof__(dgetrf_)*)dlsym(RTLD_NEXT, "dgetrf_"))(m, n, a, lda, pivots, info);
  inside--;
}
"""


@pytest.mark.parametrize(("parallel", "exit_code"), [(0, 0), (1, 42)])
def test_threads_take_turns_only_in_a_serial_openblas(tmp_path, parallel, exit_code):
    (tmp_path / "blas.c").write_text(WATCHED_BLAS)
    must("cc", "-shared", "-fPIC", f"-DPARALLEL={parallel}", "blas.c", "-o", "blas.so", cwd=tmp_path)
    environment = {**os.environ, "LD_PRELOAD": str(tmp_path / "blas.so")}
    assert gradcheck("check", "--op", "det", "--runs", "20", "-j", "2", env=environment).returncode == exit_code


def test_brackets_and_braces_in_an_argument_stay_as_typed(tmp_path):
    names = ["[1,2]", "[[aabb]]", "{}", "%%"]
    specs = [{"name": name, "op": "neg", "inputs": {"x": [1.0]}} for name in [*names, "1", "2"]]
    (tmp_path / "[a,b]").write_text(json.dumps(specs))
    for name in names:
        gradcheck("check", "[a,b]", f"--case={name}", "--format", "json", "--output", "[c]", cwd=tmp_path)
        ran = [case["name"] for case in json.loads((tmp_path / "[c]").read_text())["cases"]]
        assert name in ran and set(ran) <= ({name, "1", "2"} if name == "[1,2]" else {name})
    assert "[ab]" in gradcheck("check", "--op", "[ab]").stderr
