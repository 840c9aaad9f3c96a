find_program(GLSLC glslc REQUIRED)

# quern_shader(NAME SOURCE [OPTIONS...]) compiles shaders/SOURCE as the shader that a Kernel calls
# NAME. The options are glslc's: -D makes a variant that specialization constants cannot.
function(quern_shader name source)
  add_custom_command(OUTPUT ${name}.inc
    COMMAND ${GLSLC} --target-env=vulkan1.2 -O -Werror -I ${PROJECT_SOURCE_DIR}/src ${ARGN}
            -mfmt=c -MD -MF ${name}.d -o ${CMAKE_CURRENT_BINARY_DIR}/${name}.inc
            ${CMAKE_CURRENT_SOURCE_DIR}/shaders/${source}
    DEPENDS shaders/${source} DEPFILE ${name}.d COMMENT "Compiling shader ${name}" VERBATIM)
  set_property(DIRECTORY APPEND PROPERTY QUERN_SHADERS ${name})
endfunction()

# Sets `sources` to the files that hold every shader so far, and define `embedded_shaders`.
function(quern_embed_shaders sources)
  get_property(names DIRECTORY PROPERTY QUERN_SHADERS)
  foreach(name ${names})
    string(APPEND arrays "const uint32_t ${name}_code[] =\n#include \"${name}.inc\"\n;\n")
    string(APPEND entries "{\"${name}\", ${name}_code},\n")
  endforeach()
  file(CONFIGURE OUTPUT shader_table.cpp CONTENT [[
#include "backends/vulkan/shader_table.h"
namespace quern::vulkan {
@arrays@
const Shader kShaders[] = {@entries@};
std::span<const Shader> embedded_shaders() { return kShaders; }
}
]] @ONLY)
  list(TRANSFORM names APPEND .inc)
  set(${sources} ${CMAKE_CURRENT_BINARY_DIR}/shader_table.cpp ${names} PARENT_SCOPE)
endfunction()
