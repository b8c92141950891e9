# What a wheel holds beside the Python sources.
install(TARGETS gradcheck RUNTIME DESTINATION gradcheck/bin)
install(FILES checkers/targets/include/gradcheck_plugin.h DESTINATION gradcheck/include)
if(GRADCHECK_SELF_CONTAINED)
  # conda's compiler adds its own folder to every program.
  install(CODE [[file(RPATH_REMOVE FILE "${CMAKE_INSTALL_PREFIX}/gradcheck/bin/gradcheck")]])
else()
  # An OpenBLAS from outside the system's folders, such as conda's, must still be found.
  set_target_properties(gradcheck PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
if(GRADCHECK_LICENSES)
  install(DIRECTORY ${GRADCHECK_LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
endif()
