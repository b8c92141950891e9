file(GLOB report_sources CONFIGURE_DEPENDS report/*.cpp)
list(FILTER report_sources EXCLUDE REGEX "_test\\.cpp$")
add_library(gradcheck_report STATIC ${report_sources})
target_link_libraries(gradcheck_report PUBLIC gradcheck_checkers)
if(GRADCHECK_FUZZ)
  target_compile_options(gradcheck_report PRIVATE -fsanitize=fuzzer-no-link)
endif()

file(GLOB_RECURSE adapters CONFIGURE_DEPENDS adapters/python/*.py adapters/node/*.js)
set(embed ${PROJECT_SOURCE_DIR}/scripts/cmake/embed_adapters.cmake)
add_custom_command(
  OUTPUT adapters.cpp
  COMMAND ${CMAKE_COMMAND} -DADAPTERS=${CMAKE_CURRENT_SOURCE_DIR}/adapters -DOUTPUT=adapters.cpp -P ${embed}
  DEPENDS ${adapters} ${embed}
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS *.cpp commands/*.cpp)
add_executable(gradcheck ${sources} adapters.cpp)
target_link_libraries(gradcheck PRIVATE gradcheck_report gradcheck_fuzz CLI11::CLI11)
set_target_properties(gradcheck PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(settings.cpp PROPERTIES COMPILE_DEFINITIONS GRADCHECK_VERSION="${PROJECT_VERSION}"
                                                    COMPILE_OPTIONS -O1)

add_executable(kernel_time EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/scripts/benchmark/kernel_time.cpp process_setup.cpp)
target_link_libraries(kernel_time PRIVATE gradcheck_checkers)
set_target_properties(kernel_time PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
