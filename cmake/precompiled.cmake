# Gives every file precompiled.h, which saves a sixth to a half of a cold build. GCC takes
# whichever file in the .gch folder suits a source's options. ccache and clang-tidy cannot use it.
set(header ${PROJECT_BINARY_DIR}/precompiled.h)
configure_file(${CMAKE_CURRENT_LIST_DIR}/precompiled.h.in ${header})
file(MAKE_DIRECTORY ${header}.gch)

string(TOUPPER ${CMAKE_BUILD_TYPE} type)
separate_arguments(flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${type}}")
get_target_property(includes fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
# The libraries' own, which must be the same everywhere.
set(macros -DFMT_SHARED -DGTEST_LINKED_AS_SHARED_LIBRARY=1)

function(precompile name)
  add_custom_command(OUTPUT ${header}.gch/${name}
    COMMAND ${CMAKE_CXX_COMPILER} ${flags} ${ARGN} -std=c++${CMAKE_CXX_STANDARD} -fPIC
            ${macros} -isystem ${includes} -x c++-header ${header} -o ${header}.gch/${name}
    DEPENDS ${header} COMMENT "Precompiling ${name} headers" VERBATIM)
endfunction()
precompile(optimized)
precompile(unoptimized -O0)
add_custom_target(precompiled DEPENDS ${header}.gch/optimized ${header}.gch/unoptimized)

add_dependencies(quern_options precompiled)
target_compile_options(quern_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${macros};-include;${header}>")
set(CMAKE_CXX_COMPILE_OPTIONS_PIE -fPIC)
set(CMAKE_CXX_COMPILER_LAUNCHER "")
