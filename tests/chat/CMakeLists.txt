quern_test(chat
  format_test.cpp
  gemma4_test.cpp
  harmony_test.cpp
  jinja_test.cpp
  tools_test.cpp
  USES quern_chat nlohmann_json::nlohmann_json)
