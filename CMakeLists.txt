cmake_minimum_required(VERSION 3.22)
project(gradcheck VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Verifies gradients and fuzzes tensor ops")

# Inside another project, only the C++ library is built, and nothing is cached or installed.
if(PROJECT_IS_TOP_LEVEL)
  option(GRADCHECK_TESTS "Build the unit tests and example plugins" OFF)
  option(GRADCHECK_WERROR "Treat compiler warnings as errors" OFF)
  option(GRADCHECK_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
  option(GRADCHECK_FUZZ "Build the libFuzzer harnesses; needs clang" OFF)
  option(GRADCHECK_COVERAGE "Record line coverage for llvm-cov; needs clang" OFF)
  option(CMAKE_UNITY_BUILD "Compile each part as one unit; off is quicker while you edit single files" ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  include(GNUInstallDirs)
else()
  set(CMAKE_UNITY_BUILD ON)
  # The host's warnings are for its own code, and error bounds need IEEE arithmetic and a quick engine.
  add_compile_options(-w -fno-fast-math -fexceptions -O2)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

include(scripts/cmake/dependencies.cmake)
include(scripts/cmake/parts.cmake)

# No fused multiply-add, so that every processor rounds alike. Traps are never enabled, and saying so
# lets loops with comparisons vectorise.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-trapping-math -fno-math-errno
                    "-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict) # GCC 12 raises it inside std::string for `"text" + string`.
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(--param=ggc-min-heapsize=786432) # Up to 768 MB, GCC then spends no time collecting garbage.
endif()
if(GRADCHECK_WERROR)
  add_compile_options(-Werror)
endif()
if(GRADCHECK_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(GRADCHECK_COVERAGE)
  add_compile_options(-fprofile-instr-generate -fcoverage-mapping "-fcoverage-prefix-map=${PROJECT_SOURCE_DIR}=${PROJECT_SOURCE_DIR}")
  add_link_options(-fprofile-instr-generate)
endif()
if(GRADCHECK_TESTS)
  enable_testing()
endif()

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(ops)
  add_subdirectory(checkers)
  add_subdirectory(fuzz)
  add_subdirectory(tool)
else()
  add_subdirectory(ops EXCLUDE_FROM_ALL)
  add_subdirectory(checkers EXCLUDE_FROM_ALL)
endif()
# An object of its own, so that the C++ library can go without OpenBLAS.
set_source_files_properties(ops/kernels/blas.cpp DIRECTORY ops PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  install(TARGETS gradcheck RUNTIME DESTINATION gradcheck/bin)
elseif(PROJECT_IS_TOP_LEVEL)
  include(scripts/cmake/packaging.cmake)
endif()
