# What `cmake --install` puts where. The folder is always lib/, since the engine opens its backends
# there. The wheel leaves out Development, and Libraries must come last.
set(binaries quern)
foreach(module quern-cuda quern-vulkan)
  if(TARGET ${module})
    list(APPEND binaries ${module})
  endif()
endforeach()
if(QUERN_CUDA AND QUERN_CUDA_PTX)
  list(APPEND binaries quern-cuda-ptx)
endif()
install(TARGETS ${binaries}
  RUNTIME DESTINATION bin COMPONENT Runtime LIBRARY DESTINATION lib COMPONENT Runtime)
install(FILES LICENSE DESTINATION share/licenses/quern COMPONENT Runtime)

if(NOT CMAKE_CROSSCOMPILING)
  set(shells bash zsh fish)
  set(scripts
    bash-completion/completions/quern zsh/site-functions/_quern fish/vendor_completions.d/quern.fish)
  foreach(shell script IN ZIP_LISTS shells scripts)
    set(made ${PROJECT_BINARY_DIR}/quern.${shell})
    add_custom_command(OUTPUT ${made} COMMAND quern completions ${shell} > ${made} DEPENDS quern)
    add_custom_target(completions-${shell} ALL DEPENDS ${made})
    cmake_path(GET script PARENT_PATH folder)
    cmake_path(GET script FILENAME name)
    install(FILES ${made} DESTINATION share/${folder} RENAME ${name} COMPONENT Development)
  endforeach()
endif()

if(QUERN_LIBRARY)
  install(TARGETS libquern EXPORT quern
    LIBRARY DESTINATION lib COMPONENT Runtime NAMELINK_COMPONENT Development)
  install(DIRECTORY include/quern DESTINATION include COMPONENT Development)
  install(EXPORT quern NAMESPACE quern:: FILE quern-config.cmake
    DESTINATION lib/cmake/quern COMPONENT Development)

  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(quern-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/quern-config-version.cmake
    DESTINATION lib/cmake/quern COMPONENT Development)
  configure_file(cmake/quern.pc.in quern.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/quern.pc DESTINATION lib/pkgconfig COMPONENT Development)
endif()

if(QUERN_SELF_CONTAINED)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
    [[${Python_EXECUTABLE}]] [[${PROJECT_SOURCE_DIR}/tools/bundle.py]]
    \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" [[${PROJECT_SOURCE_DIR}/.env]])" COMPONENT Libraries)
endif()
