pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

quern_library(tokenizer
  tokenizer/added_tokens.cpp
  tokenizer/bpe.cpp
  tokenizer/gguf_vocabulary.cpp
  tokenizer/json_document.cpp
  tokenizer/load.cpp
  tokenizer/normalizers.cpp
  tokenizer/pipeline.cpp
  tokenizer/pre_tokenizers.cpp
  tokenizer/ranked_vocabulary.cpp
  tokenizer/regex.cpp
  tokenizer/spelling.cpp
  tokenizer/tables.cpp
  tokenizer/tokenizer_json.cpp
  tokenizer/utf8.cpp
  USES quern_base)
target_link_libraries(quern_tokenizer PRIVATE
  nlohmann_json::nlohmann_json PkgConfig::PCRE2 PkgConfig::UTF8PROC)
quern_library(chat
  stop_strings.cpp
  USES quern_base)
