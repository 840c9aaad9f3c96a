pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

quern_library(tokenizer
  tokenizer/added_tokens.cpp
  tokenizer/bert_characters.cpp
  tokenizer/bert_vocabulary.cpp
  tokenizer/bpe.cpp
  tokenizer/frame.cpp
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
  tokenizer/word_piece.cpp
  USES quern_base)
target_link_libraries(quern_tokenizer PRIVATE
  nlohmann_json::nlohmann_json PkgConfig::PCRE2 PkgConfig::UTF8PROC)

quern_library(corpus
  corpus/corpus.cpp
  corpus/csv.cpp
  corpus/json_lines.cpp
  corpus/line_reader.cpp
  corpus/row_parser.cpp
  USES quern_tokenizer)
target_link_libraries(quern_corpus PRIVATE nlohmann_json::nlohmann_json PkgConfig::UTF8PROC)

quern_library(grammar
  grammar/automaton.cpp
  grammar/json_input.cpp
  grammar/matcher.cpp
  grammar/numbers.cpp
  grammar/pattern.cpp
  grammar/pattern_syntax.cpp
  grammar/rules.cpp
  grammar/schema.cpp
  grammar/schema_document.cpp
  grammar/schema_pruning.cpp
  grammar/schema_scalars.cpp
  grammar/spelling.cpp
  grammar/token_grammar.cpp
  grammar/token_index.cpp
  grammar/value_rules.cpp
  USES quern_tokenizer)
target_link_libraries(quern_grammar PRIVATE nlohmann_json::nlohmann_json)

quern_library(chat
  chat/call_reader.cpp
  chat/call_splitter.cpp
  chat/channel_parser.cpp
  chat/chat_template.cpp
  chat/dialect.cpp
  chat/formats.cpp
  chat/harmony_format.cpp
  chat/harmony_parser.cpp
  chat/harmony_tools.cpp
  chat/history.cpp
  chat/reply_grammars.cpp
  chat/reply_rules.cpp
  chat/template_format.cpp
  chat/think_parser.cpp
  chat/tools.cpp
  chat/utf8_stream.cpp
  jinja/budget.cpp
  jinja/characters.cpp
  jinja/evaluator.cpp
  jinja/expression_parser.cpp
  jinja/filters.cpp
  jinja/from_json.cpp
  jinja/globals.cpp
  jinja/lexer.cpp
  jinja/methods.cpp
  jinja/operators.cpp
  jinja/printing.cpp
  jinja/runtime.cpp
  jinja/statement_parser.cpp
  jinja/strings.cpp
  jinja/tests.cpp
  jinja/text.cpp
  jinja/token_stream.cpp
  jinja/value.cpp
  json_writer.cpp
  reasoning_budget.cpp
  stop_strings.cpp
  USES quern_grammar)
target_link_libraries(quern_chat PRIVATE nlohmann_json::nlohmann_json PkgConfig::UTF8PROC)
