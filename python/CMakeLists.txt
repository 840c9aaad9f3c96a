find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 2.12 CONFIG REQUIRED)

# Debian keeps a part of Python's headers one folder up, where conda-forge's compiler does not look.
list(GET Python_INCLUDE_DIRS 0 headers)
add_compile_options(-idirafter${headers}/..)

# In a checkout, links make this folder the package that the tests import.
set(package ${QUERN_OUTPUT}/python/quern)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS core.cpp)
target_link_libraries(_core PRIVATE quern::quern)
set_target_properties(_core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH ${QUERN_ORIGIN}/lib)

if(SKBUILD)
  install(TARGETS _core DESTINATION . COMPONENT Python)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB sources CONFIGURE_DEPENDS quern/*.py quern/ray)
  foreach(source ${sources} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    cmake_path(GET source FILENAME name)
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
