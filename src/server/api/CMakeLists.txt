quern_library(api
  answer.cpp
  api.cpp
  base64.cpp
  blocks.cpp
  chat_builder.cpp
  chat_completions.cpp
  chat_request.cpp
  choices.cpp
  completions.cpp
  document.cpp
  errors.cpp
  fields.cpp
  images.cpp
  media.cpp
  messages.cpp
  messages_request.cpp
  models.cpp
  response_store.cpp
  responses.cpp
  responses_request.cpp
  settings.cpp
  signature.cpp
  tokens.cpp
  transcriptions.cpp
  vectors.cpp
  USES quern_http quern_service)
target_link_libraries(quern_api PRIVATE quern_hub quern_media nlohmann_json::nlohmann_json)
set_source_files_properties(media.cpp PROPERTIES
  COMPILE_DEFINITIONS QUERN_DOWNLOADS=$<BOOL:${QUERN_DOWNLOADS}>)
