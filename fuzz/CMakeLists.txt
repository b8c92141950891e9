gradcheck_sources(sources *.cpp audit/*.cpp search/*.cpp shrink/*.cpp)
gradcheck_part(fuzz_search cold ${sources})
gradcheck_library(gradcheck_fuzz fuzz_search)
target_link_libraries(gradcheck_fuzz PUBLIC gradcheck_checkers)

gradcheck_unit_test(shrink_test gradcheck_fuzz)

# All that a user links with their kernels, in one archive. It is not instrumented, so that only their
# own code steers the fuzzer, and any compiler can build it.
gradcheck_part(harness_choices warm harness/choices.cpp)
gradcheck_part(harness_kernels tepid harness/kernels.cpp harness/gradient_budget.cpp harness/family_choices.cpp harness/input_history.cpp)
gradcheck_library(gradcheck_harness harness_kernels harness_choices checkers_function checkers_values
                  checkers_route checkers_layers checkers_process checkers_parsers
                  ops_plumbing ops_kernels ops_families)
set_target_properties(gradcheck_harness PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The tests build the examples as a user would. This target gives the linter their compile commands.
if(GRADCHECK_TESTS)
  add_library(example_plugins OBJECT EXCLUDE_FROM_ALL examples/planted_faults.c examples/csr_matmul.c
              examples/gated_lookup.c examples/exec_worker.cpp)
  target_include_directories(example_plugins PRIVATE ${PROJECT_SOURCE_DIR}/checkers/targets/include)
  target_link_libraries(example_plugins PRIVATE nlohmann_json::nlohmann_json)
  set_target_properties(example_plugins PROPERTIES UNITY_BUILD OFF)
endif()

gradcheck_harness(ops gradcheck_checkers harness/ops.cpp harness/asan_options.c $<TARGET_OBJECTS:harness_choices>)
gradcheck_harness(kernels gradcheck_checkers examples/gather_scatter.c $<TARGET_OBJECTS:harness_kernels>
                  $<TARGET_OBJECTS:harness_choices>)
if(GRADCHECK_FUZZ)
  set_source_files_properties(examples/gather_scatter.c PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
endif()
