quern_library(http
  http/error.cpp
  http/message.cpp
  http/multipart.cpp
  http/router.cpp
  USES quern_base nlohmann_json::nlohmann_json)
