# What all ops run alike, and the generators. Their coverage would tell the fuzzer nothing about an op.
gradcheck_sources(plumbing *.cpp)
list(FILTER plumbing EXCLUDE REGEX "/call\\.cpp$")
gradcheck_part(ops_plumbing hot ${plumbing})
gradcheck_sources(kernels kernels/*.cpp call.cpp)
gradcheck_part(ops_kernels hot ${kernels})
gradcheck_sources(families families/*.cpp)
gradcheck_part(ops_families warm ${families})

gradcheck_library(gradcheck_ops ops_plumbing ops_kernels ops_families)
target_link_libraries(gradcheck_ops PRIVATE ${OPENBLAS_LIBRARY})
if(GRADCHECK_FUZZ)
  set(allowed ${PROJECT_SOURCE_DIR}/fuzz/harness/coverage_allowlist.txt)
  set(ignored ${PROJECT_SOURCE_DIR}/fuzz/harness/coverage_ignorelist.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${allowed} ${ignored})
  file(SHA1 ${allowed} allowed_hash)
  file(SHA1 ${ignored} ignored_hash)
  foreach(part ops_kernels ops_families)
    # Choices are small numbers, so tracing comparisons would cost most of the time and teach nothing.
    # The definition makes a change to the lists a change to the command.
    target_compile_options(${part} PRIVATE -fsanitize=fuzzer-no-link
                           -fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth
                           -fsanitize-coverage-allowlist=${allowed} -fsanitize-coverage-ignorelist=${ignored}
                           -DCOVERAGE_LISTS=${allowed_hash}${ignored_hash})
  endforeach()
endif()

gradcheck_unit_test(ops_test gradcheck_ops)
