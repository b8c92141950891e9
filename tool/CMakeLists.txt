gradcheck_sources(formats report/*.cpp)
gradcheck_part(report_formats cold ${formats})
if(GRADCHECK_FUZZ)
  target_compile_options(report_formats PRIVATE -fsanitize=fuzzer-no-link)
endif()
gradcheck_library(gradcheck_report report_formats)
target_link_libraries(gradcheck_report PUBLIC gradcheck_checkers)
gradcheck_harness(baseline gradcheck_report report/baseline_fuzz.cpp)
gradcheck_harness(report gradcheck_report report/report_fuzz.cpp)

file(GLOB_RECURSE adapters CONFIGURE_DEPENDS adapters/python/*.py adapters/node/*.js)
set(embed ${PROJECT_SOURCE_DIR}/scripts/cmake/embed_adapters.cmake)
add_custom_command(
  OUTPUT adapters.cpp
  COMMAND ${CMAKE_COMMAND} -DADAPTERS=${CMAKE_CURRENT_SOURCE_DIR}/adapters -DOUTPUT=adapters.cpp -P ${embed}
  DEPENDS ${adapters} ${embed}
  VERBATIM)
add_custom_target(adapters DEPENDS adapters.cpp)

gradcheck_sources(sources *.cpp commands/*.cpp)
add_executable(gradcheck ${sources} adapters.cpp)
add_dependencies(gradcheck adapters)
# Alone, so that a change to an adapter compiles nothing else.
set_source_files_properties(adapters.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gradcheck PRIVATE gradcheck_report gradcheck_fuzz CLI11::CLI11)
set_target_properties(gradcheck PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# This code runs once, and CLI11 is slow to optimise.
target_compile_options(gradcheck PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Og>)

add_executable(kernel_time EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/scripts/benchmark/kernel_time.cpp process_setup.cpp)
target_link_libraries(kernel_time PRIVATE gradcheck_checkers)
set_target_properties(kernel_time PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
