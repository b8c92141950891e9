cmake_minimum_required(VERSION 3.22)
project(arm CXX)

set(GRADCHECK_URL "" CACHE STRING "A git URL to build gradcheck from, in place of an installed one")
if(GRADCHECK_URL)
  include(FetchContent)
  FetchContent_Declare(gradcheck GIT_REPOSITORY "${GRADCHECK_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(gradcheck)
else()
  find_package(gradcheck REQUIRED)
endif()

add_executable(arm arm.cpp)
target_link_libraries(arm PRIVATE gradcheck::gradcheck)

enable_testing()
add_test(NAME right_jacobian COMMAND arm)
add_test(NAME planted_fault COMMAND arm planted)
set_tests_properties(planted_fault PROPERTIES PASS_REGULAR_EXPRESSION "the sign is wrong in row 0, column 1")
