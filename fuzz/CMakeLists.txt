file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(tests ${sources})
list(FILTER sources EXCLUDE REGEX "_test\\.cpp$")
list(FILTER tests INCLUDE REGEX "_test\\.cpp$")

add_library(gradcheck_fuzz STATIC ${sources})
target_link_libraries(gradcheck_fuzz PUBLIC gradcheck_checkers)

gradcheck_unit_test(shrink_test gradcheck_fuzz ${tests})

# All that a user links with their kernels, in one archive. It is not instrumented, so that only their
# own code steers the fuzzer, and any compiler can build it.
add_library(gradcheck_harness STATIC harness/kernels.cpp harness/choices.cpp
            $<TARGET_OBJECTS:gradcheck_checkers> $<TARGET_OBJECTS:gradcheck_ops>)
target_link_libraries(gradcheck_harness PRIVATE gradcheck_checkers)
set_target_properties(gradcheck_harness PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The tests build the examples as a user would. These targets give the linter their compile commands.
if(GRADCHECK_TESTS)
  add_library(example_plugins OBJECT EXCLUDE_FROM_ALL examples/planted_faults.c examples/exec_worker.cpp)
  target_include_directories(example_plugins PRIVATE ${PROJECT_SOURCE_DIR}/checkers/targets/include)
  target_link_libraries(example_plugins PRIVATE nlohmann_json::nlohmann_json)
endif()

if(GRADCHECK_FUZZ)
  set(engine -fsanitize=fuzzer)
  if(DEFINED ENV{LIB_FUZZING_ENGINE})
    separate_arguments(engine UNIX_COMMAND "$ENV{LIB_FUZZING_ENGINE}")
  endif()
  add_custom_target(harnesses)
  function(gradcheck_harness name)
    add_executable(fuzz_${name} ${ARGN})
    target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/checkers/targets/include)
    target_link_libraries(fuzz_${name} PRIVATE gradcheck_report ${engine})
    set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    add_dependencies(harnesses fuzz_${name})
  endfunction()

  gradcheck_harness(ops harness/ops.cpp harness/choices.cpp harness/asan_options.c)
  gradcheck_harness(kernels harness/kernels.cpp harness/choices.cpp examples/gather_scatter.c)
  set_source_files_properties(examples/gather_scatter.c PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  foreach(parser spec npy reply baseline report)
    gradcheck_harness(${parser} harness/${parser}.cpp)
  endforeach()
endif()
