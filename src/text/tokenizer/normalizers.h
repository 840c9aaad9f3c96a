// Rewriting a text before it is cut into words.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/text_assets.h"
#include "text/tokenizer/marked_text.h"
#include "text/tokenizer/regex.h"

namespace quern::tokenizer {

using Normalizer = std::function<MarkedText(const MarkedText&)>;

/// Leaves an empty text empty.
Normalizer prepend(std::string prefix);
Normalizer replace(Regex pattern, std::string replacement);
/// Normalization form C, as Unicode 9 defines it.
Normalizer nfc();
/// With `clean`, control characters are dropped and all white space becomes U+0020.
std::vector<Normalizer> bert_normalizers(bool clean, const BertSettings& settings);

MarkedText normalize(MarkedText text, std::span<const Normalizer> normalizers);

}  // namespace quern::tokenizer
