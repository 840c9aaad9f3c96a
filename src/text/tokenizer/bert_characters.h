// How BERT's tokenizer sorts characters, with the tables of Hugging Face's library.
#pragma once

#include <cstdint>

namespace quern::tokenizer {

enum class BertClass : uint8_t {
  other,
  space,
  control,      // also format characters, private use and U+FFFD
  punctuation,  // also ASCII's symbols
  accent,       // a nonspacing mark
  ideograph,
};

BertClass bert_class(char32_t code);

}  // namespace quern::tokenizer
