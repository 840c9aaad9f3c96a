file(GLOB assets CONFIGURE_DEPENDS assets/*)
add_custom_command(
  OUTPUT assets.cpp
  COMMAND ${CMAKE_COMMAND} "-DASSETS=${assets}" -DOUTPUT=assets.cpp
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${assets}
  VERBATIM)

quern_library(page page.cpp ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp USES quern_http)
