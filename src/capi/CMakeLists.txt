add_library(libquern SHARED
  boundary.cpp
  context.cpp
  job.cpp
  media.cpp
  model.cpp
  picture_jobs.cpp
  sampler.cpp
  text_jobs.cpp
  tokenizer.cpp
  vector_jobs.cpp)
add_library(quern::quern ALIAS libquern)
# The API only ever grows, so SOVERSION never changes.
set_target_properties(libquern PROPERTIES OUTPUT_NAME quern EXPORT_NAME quern SOVERSION 1)
target_include_directories(libquern PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(libquern PRIVATE quern_hub quern_service)
set_source_files_properties(boundary.cpp PROPERTIES
  COMPILE_DEFINITIONS QUERN_VERSION="${PROJECT_VERSION}")

if(APPLE)
  target_link_options(libquern PRIVATE LINKER:-exported_symbol,_quern_*)
else()
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_options(libquern PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
  set_target_properties(libquern PROPERTIES LINK_DEPENDS ${exports})
  # conda-forge's linker seeks a library's own libraries only under its sysroot.
  foreach(prefix ${CMAKE_PREFIX_PATH})
    target_link_options(libquern INTERFACE "$<BUILD_INTERFACE:LINKER:-rpath-link,${prefix}/lib>")
  endforeach()
endif()
