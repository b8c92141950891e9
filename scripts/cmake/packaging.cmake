include(CMakePackageConfigHelpers)

# Plain lib/, so that `-L PREFIX/lib` is right on every system.
set(package_dir lib/cmake/gradcheck)
set(data_dir ${CMAKE_INSTALL_DATADIR}/gradcheck)
configure_package_config_file(tool/share/gradcheckConfig.cmake.in gradcheckConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_BINDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(gradcheckConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS gradcheck RUNTIME)
# scripts/run builds the program alone.
install(CODE "execute_process(COMMAND \"${CMAKE_COMMAND}\" --build \"${PROJECT_BINARY_DIR}\" --target gradcheck_harness
                              gradcheck_cpp COMMAND_ERROR_IS_FATAL ANY)")
install(TARGETS gradcheck_harness gradcheck_cpp ARCHIVE DESTINATION lib)
install(DIRECTORY tool/cpp/include/ TYPE INCLUDE)
install(FILES checkers/targets/include/gradcheck_plugin.h TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/gradcheckConfig.cmake ${PROJECT_BINARY_DIR}/gradcheckConfigVersion.cmake
        DESTINATION ${package_dir})
install(FILES tool/share/spec.schema.json DESTINATION ${data_dir})
install(FILES tool/share/gradcheck.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME gradcheck)
# The program holds the adapters and the suites itself; these copies are for reading.
install(DIRECTORY tool/adapters/python tool/adapters/node DESTINATION ${data_dir}/adapters PATTERN __pycache__ EXCLUDE)
install(DIRECTORY fuzz/examples/ corpora/examples/ DESTINATION ${data_dir}/examples PATTERN __pycache__ EXCLUDE)
install(DIRECTORY tool/cpp/example/ DESTINATION ${data_dir}/examples/cpp)
install(DIRECTORY docs TYPE DOC)
install(FILES README.md TYPE DOC)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The gradcheck project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "nodejs, python3, clang, libfmt-dev, libopenblas-dev")
include(CPack)
