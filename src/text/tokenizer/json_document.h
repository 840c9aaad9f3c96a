// tokenizer.json in memory. Its two large lists are never built as JSON values.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "text/tokenizer/bpe.h"
#include "text/tokenizer/tables.h"

namespace quern::tokenizer {

struct JsonDocument {
  nlohmann::json root;  // with model.vocab and model.merges left empty
  StringList vocab;
  TokenId vocab_entries = 0;  // fewer than `vocab.size()` where ids are skipped
  MergeList merges;
};

JsonDocument parse_tokenizer_json(std::string_view text);

}  // namespace quern::tokenizer
