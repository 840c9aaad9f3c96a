#include "server/api/signature.h"

#include "server/api/base64.h"
#include "text/tokenizer/utf8.h"

namespace quern::api {
namespace {

constexpr std::string_view kHead = "unsigned";

}  // namespace

std::string signature_of(std::string_view hidden_reasoning) {
  return std::string(kHead) + encode_base64(hidden_reasoning);
}

std::string reasoning_in(std::string_view signature) {
  if (!signature.starts_with(kHead)) return {};
  const std::string text = decode_base64(signature.substr(kHead.size())).value_or("");
  return tokenizer::find_invalid_utf8(text) ? "" : text;
}

}  // namespace quern::api
