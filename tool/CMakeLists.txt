gradcheck_sources(formats report/*.cpp)
gradcheck_part(report_formats cold ${formats})
if(GRADCHECK_FUZZ)
  target_compile_options(report_formats PRIVATE -fsanitize=fuzzer-no-link)
endif()
gradcheck_library(gradcheck_report report_formats)
target_link_libraries(gradcheck_report PUBLIC gradcheck_checkers)
gradcheck_harness(baseline gradcheck_report report/baseline_fuzz.cpp)
gradcheck_harness(report gradcheck_report report/report_fuzz.cpp)

file(GLOB_RECURSE adapters CONFIGURE_DEPENDS adapters/python/*.py adapters/node/*.js adapters/*.jsonl python/gradcheck/*.py
     report/page/*)
set(embed ${PROJECT_SOURCE_DIR}/scripts/cmake/embed_adapters.cmake)
add_custom_command(
  OUTPUT adapters.cpp
  COMMAND ${CMAKE_COMMAND} -DTOOL=${CMAKE_CURRENT_SOURCE_DIR} -DOUTPUT=adapters.cpp -P ${embed}
  DEPENDS ${adapters} ${embed}
  VERBATIM)
add_custom_target(adapters DEPENDS adapters.cpp)

gradcheck_sources(sources *.cpp audit/*.cpp commands/*.cpp)
add_executable(gradcheck ${sources} adapters.cpp)
add_dependencies(gradcheck adapters)
# Alone, so that a change to an adapter compiles nothing else.
set_source_files_properties(adapters.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gradcheck PRIVATE gradcheck_report gradcheck_fuzz CLI11::CLI11)
set_target_properties(gradcheck PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# This code runs once, and CLI11 is slow to optimise.
target_compile_options(gradcheck PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Og>)

# With build/python on PYTHONPATH, the package and its pytest plugin work with nothing installed.
set(site ${PROJECT_BINARY_DIR}/python)
file(REMOVE_RECURSE ${site})
file(MAKE_DIRECTORY ${site}/gradcheck/bin)
file(GLOB members CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/python python/gradcheck/*.py python/gradcheck/py.typed)
foreach(member ${members} gradcheck/_watch)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/python/${member} ${site}/${member} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/adapters/python/gradcheck_adapter ${site}/gradcheck_adapter SYMBOLIC)
file(CREATE_LINK ../../../gradcheck ${site}/gradcheck/bin/gradcheck SYMBOLIC)
set(metadata ${site}/gradcheck-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: gradcheck\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[pytest11]\ngradcheck = gradcheck._pytest\n")

add_executable(kernel_time EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/scripts/benchmark/kernel_time.cpp process_setup.cpp)
target_link_libraries(kernel_time PRIVATE gradcheck_checkers)
set_target_properties(kernel_time PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
