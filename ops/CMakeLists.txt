file(GLOB sources CONFIGURE_DEPENDS *.cpp kernels/*.cpp families/*.cpp)
set(tests ${sources})
list(FILTER sources EXCLUDE REGEX "_test\\.cpp$")
list(FILTER tests INCLUDE REGEX "_test\\.cpp$")

add_library(gradcheck_ops STATIC ${sources})
target_include_directories(gradcheck_ops PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(gradcheck_ops SYSTEM PRIVATE ${OPENBLAS_INCLUDE_DIR})
target_link_libraries(gradcheck_ops PUBLIC ${FMT_LIBRARY} Threads::Threads PRIVATE ${OPENBLAS_LIBRARY})
if(GRADCHECK_FUZZ)
  set(allowed ${PROJECT_SOURCE_DIR}/fuzz/harness/coverage_allowlist.txt)
  set(ignored ${PROJECT_SOURCE_DIR}/fuzz/harness/coverage_ignorelist.txt)
  # Choices are small numbers, so tracing comparisons would cost most of the time and teach nothing.
  target_compile_options(gradcheck_ops PRIVATE -fsanitize=fuzzer-no-link
                         -fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth
                         -fsanitize-coverage-allowlist=${allowed} -fsanitize-coverage-ignorelist=${ignored})
  set_source_files_properties(${sources} PROPERTIES OBJECT_DEPENDS "${allowed};${ignored}")
endif()

gradcheck_unit_test(ops_test gradcheck_ops ${tests})
