#include "server/api/settings.h"

#include <algorithm>
#include <charconv>
#include <limits>

namespace quern::api {
namespace {

constexpr int kLargestId = std::numeric_limits<TokenId>::max();
constexpr float kLargestBias = 100;

std::vector<LogitBias> read_logit_bias(const Field& biases) {
  std::vector<LogitBias> list;
  for (const Field& bias : biases.members()) {
    const std::string_view key = bias.key();
    TokenId token = -1;
    const char* end = std::from_chars(key.data(), key.data() + key.size(), token).ptr;
    if (token < 0 || end != key.data() + key.size()) {
      biases.refuse(fmt::format("has the key {:?}: expected a token's id", key.substr(0, 40)));
    }
    list.push_back({token, bias.number(-kLargestBias, kLargestBias)});
  }
  if (list.size() > kMostBiases) {
    biases.refuse(fmt::format("has {} tokens, but the limit is {}", list.size(), kMostBiases));
  }
  return list;
}

SamplingDefaults read_overrides(const Field& body) {
  SamplingDefaults asked{
      .temperature = body["temperature"].optional_number(0, kHottest),
      .top_k = body["top_k"].optional_integer(-1),
      .top_p = body["top_p"].optional_number(0, 1),
      .min_p = body["min_p"].optional_number(0, 1),
      .repetition_penalty =
          body["repetition_penalty"].otherwise(body["repeat_penalty"]).optional_number(0.01F, 100)};
  if (asked.top_k == -1) asked.top_k = 0;  // how some clients turn it off
  if (asked.top_p == 0.0F) {               // leaves the likeliest token alone
    asked.top_p = 1;
    asked.temperature = 0;
  }
  return asked;
}

SamplingChoices read_choices(const Field& body) {
  return {.overrides = read_overrides(body),
          .presence_penalty = body["presence_penalty"].optional_number(-2, 2),
          .frequency_penalty = body["frequency_penalty"].optional_number(-2, 2),
          .seed = body["seed"].optional_bits(),
          .logit_bias = read_logit_bias(body["logit_bias"])};
}

}  // namespace

GenerationRequest read_sampling(const Field& body) {
  return {.model = std::string(body["model"].text_or("")),
          .sampling = read_choices(body),
          .ignore_stop_tokens = body["ignore_eos"].flag_or(false)};
}

std::optional<int> read_max_tokens(const Field& limit, int least) {
  if (!limit) return std::nullopt;
  return std::min<int64_t>(limit.integer(least, int64_t{1} << 53), Field::kAnyCount);
}

std::vector<std::string> read_stop_strings(const Field& stop) {
  constexpr size_t kMost = GenerationRequest::kMostStopStrings;
  constexpr size_t kMostBytes = GenerationRequest::kMostStopBytes;
  std::vector<std::string> strings;
  size_t bytes = 0;
  for (const Field& entry : stop.is_string() ? std::vector{stop} : stop.items()) {
    bytes += entry.text().size();
    if (!entry.text().empty()) strings.emplace_back(entry.text());
    if (strings.size() > kMost || bytes > kMostBytes) {
      stop.refuse(fmt::format("may have {} strings, of {} bytes together", kMost, kMostBytes));
    }
  }
  return strings;
}

std::optional<Reasoning> read_effort(const Field& effort) {
  if (!effort) return std::nullopt;
  const std::string_view level =
      effort.one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  if (level == "none") return Reasoning::off;
  if (level == "minimal" || level == "low") return Reasoning::low;
  return level == "medium" ? Reasoning::medium : Reasoning::high;
}

Detail read_detail(const Field& detail) {
  const std::string_view level = detail.one_of({"auto", "low", "high", "original"});
  if (level == "auto") return Detail::usual;
  return level == "low" ? Detail::low : Detail::high;
}

std::optional<ResponseFormat> read_response_format(const Field& format, const Field& details) {
  if (!format) return std::nullopt;
  const std::string_view type =
      format["type"].required().one_of({"text", "json_object", "json_schema"});
  if (type == "text") return std::nullopt;
  ResponseFormat response;
  if (type == "json_object" && !details["schema"]) return response;
  response.schema = details["schema"].object_json();
  response.strict = details["strict"].flag_or(false);
  if (details["name"]) response.name = details["name"].text();
  response.description = details["description"].text_or("");
  return response;
}

std::vector<TokenId> read_token_ids(const Field& list) {
  if (!list.is_list()) list.expected("a list of token ids");
  std::vector<TokenId> tokens;
  for (const Field& id : list.items()) tokens.push_back(id.integer(0, kLargestId));
  return tokens;
}

std::vector<Field> texts_or_ids(const Field& field, int most) {
  if (field.is_string()) return {field};
  if (!field.is_list()) field.expected("a string, a list of token ids, or a list of either");
  if (field.some_items().front().is_number()) return {field};
  return field.some_items(most);
}

void refuse_any_of(const Field& object, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (object[key]) object[key].refuse("is not supported: leave it out", Fault::unsupported);
  }
}

void refuse_if_set(const Field& flag) {
  if (flag.flag_or(false)) flag.refuse("is not supported: set it to false", Fault::unsupported);
}

}  // namespace quern::api
