find_path(BOOST_HEADERS boost/beast.hpp REQUIRED)

quern_library(http
  http/access.cpp
  http/error.cpp
  http/exchange.cpp
  http/message.cpp
  http/multipart.cpp
  http/request_reader.cpp
  http/router.cpp
  http/server.cpp
  http/session.cpp
  USES quern_base nlohmann_json::nlohmann_json)
target_include_directories(quern_http SYSTEM PRIVATE ${BOOST_HEADERS})

add_subdirectory(api)
add_subdirectory(page)

pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
quern_library(server metrics.cpp operations.cpp USES quern_api quern_http quern_page quern_service)
target_link_libraries(quern_server PRIVATE PkgConfig::prometheus)
