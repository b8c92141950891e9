# gradcheck_sources(VARIABLE GLOB...): the matching files, less tests and fuzz harnesses.
function(gradcheck_sources variable)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "_(test|fuzz)\\.cpp$")
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# gradcheck_part(NAME SPEED SOURCE...): sources that are compiled as one unit, since the headers cost more
# than most files do. SPEED buys no more optimisation than the code repays: `hot` for loops over tensors,
# `warm` for what runs in every call of an op, `tepid` for parsers, and `cold` for what runs once a case.
function(gradcheck_part name speed)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE gradcheck_headers)
  if(speed STREQUAL cold)
    target_compile_options(${name} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Og>)
  elseif(speed STREQUAL tepid)
    target_compile_options(${name} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
  elseif(speed STREQUAL warm)
    target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O2>)
  endif()
endfunction()

# gradcheck_library(NAME PART...)
function(gradcheck_library name)
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
  add_library(${name} STATIC ${ARGN})
  target_link_libraries(${name} PUBLIC gradcheck_headers)
endfunction()

# gradcheck_unit_test(NAME LIBRARY): one GoogleTest program from the tests below the current folder.
function(gradcheck_unit_test name library)
  if(GRADCHECK_TESTS)
    file(GLOB_RECURSE tests CONFIGURE_DEPENDS *_test.cpp)
    add_executable(${name} ${tests})
    target_link_libraries(${name} PRIVATE ${library} GTest::gtest_main)
    # Test bodies are slow to optimise and gain nothing from it.
    target_compile_options(${name} PRIVATE -O0)
    target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                               $<$<BOOL:${GRADCHECK_SANITIZE}>:GRADCHECK_SANITIZED>)
    gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
    add_dependencies(unit_tests ${name})
  endif()
endfunction()

# gradcheck_harness(NAME LIBRARY SOURCE...): the libFuzzer program fuzz_NAME.
function(gradcheck_harness name library)
  if(GRADCHECK_FUZZ)
    set(engine -fsanitize=fuzzer)
    if(DEFINED ENV{LIB_FUZZING_ENGINE})
      separate_arguments(engine UNIX_COMMAND "$ENV{LIB_FUZZING_ENGINE}")
    endif()
    add_executable(fuzz_${name} ${ARGN})
    target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/checkers/targets/include)
    target_link_libraries(fuzz_${name} PRIVATE ${library} ${engine})
    set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} UNITY_BUILD OFF)
    add_dependencies(harnesses fuzz_${name})
  endif()
endfunction()
