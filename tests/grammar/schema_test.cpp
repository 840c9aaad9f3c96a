#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "chat/toy_formats.h"
#include "grammar/walk.h"
#include "support/errors.h"
#include "support/files.h"
#include "text/tokenizer/regex.h"

namespace quern::testing {
namespace {

using ::testing::HasSubstr;
using Json = nlohmann::ordered_json;

// Tokens that cross the edges of values, hold part of a character, or are long.
const std::vector<std::string> kWords = {"\":",
                                         "\",",
                                         "{\"",
                                         "\"}",
                                         "\"]",
                                         "],",
                                         "ab",
                                         "xx",
                                         "xxx",
                                         "true",
                                         "ull,",
                                         "12",
                                         "0.",
                                         "\\n",
                                         "a\"",
                                         " \"",
                                         "é",
                                         "éé\"",
                                         "\xA9\xC3",
                                         "\xF0\x9F",
                                         "a>",
                                         "\n  ",
                                         "-1",
                                         std::string(32, 'x'),
                                         std::string(33, 'x')};

std::vector<Json> recorded_cases() {
  std::istringstream lines(read_file("tests/fixtures/grammar/schemas.jsonl"));
  std::vector<Json> cases;
  for (std::string line; std::getline(lines, line);) cases.push_back(Json::parse(line));
  return cases;
}

class Schemas : public ::testing::Test {
 protected:
  void compile(const std::string& schema, bool strict = true) {
    grammar = toy.format->grammar({.response_format = ResponseFormat{schema, strict}}, {});
  }

  std::string error_in(const std::string& schema, bool strict = true) {
    return error_of([&] { compile(schema, strict); });
  }

  bool writes(std::string_view text) const {
    std::vector<TokenId> tokens;
    for (const uint8_t byte : text) tokens.push_back(byte);
    tokens.push_back(toy.format->stop_tokens()[0]);
    return allows(*grammar, *toy.tokenizer, tokens);
  }

  ToyFormat toy{Family::described, kWords};
  std::shared_ptr<const Grammar> grammar;
};

TEST_F(Schemas, AgreeWithJsonschema) {
  const std::vector<Json> cases = recorded_cases();
  ASSERT_GT(cases.size(), 25);
  for (const Json& record : cases) {
    compile(record["schema"].dump());
    for (const int indent : {-1, 2}) {
      for (const Json& value : record["valid"]) {
        EXPECT_TRUE(writes(value.dump(indent))) << record["name"] << value;
      }
      for (const Json& value : record["invalid"]) {
        EXPECT_FALSE(writes(value.dump(indent))) << record["name"] << value;
      }
    }
  }
}

TEST_F(Schemas, RandomWalksEndInJsonAndMasksAgreeWithSingleBytes) {
  Walker walker(*toy.tokenizer, toy.format->stop_tokens(), 1);
  for (const Json& record : recorded_cases()) {
    compile(record["schema"].dump());
    for (int walk = 0; walk < 20; ++walk) {
      const std::vector<TokenId> tokens = walker.walk(*grammar);
      const std::string text = outline(*toy.tokenizer, std::span(tokens).first(tokens.size() - 1));
      ASSERT_TRUE(Json::accept(text)) << record["name"] << text;
      ASSERT_TRUE(writes(text)) << record["name"] << text;
    }
  }
}

TEST_F(Schemas, AMaskHoldsExactlyTheTokensThatAreAccepted) {
  Walker walker(*toy.tokenizer, toy.format->stop_tokens(), 2);
  for (const Json& record : recorded_cases()) {
    compile(record["schema"].dump());
    const std::vector<TokenId> tokens = walker.walk(*grammar);
    const auto after = [&](size_t count) {
      std::unique_ptr<Constraint> constraint = grammar->start();
      for (const TokenId token : std::span(tokens).first(count)) constraint->accept(token);
      return constraint;
    };
    for (size_t count = 0; count < std::min<size_t>(tokens.size(), 30); ++count) {
      std::vector<uint32_t> mask(12, ~0U);  // padded beyond the tokenizer's tokens
      after(count)->fill_mask(mask);
      for (TokenId token = 256; token < toy.tokenizer->size() + 2; ++token) {
        const bool accepted = error_of([&] { after(count)->accept(token); }) == "(no error)";
        ASSERT_EQ(is_allowed(mask, token), accepted) << record["name"] << count << " " << token;
      }
      ASSERT_EQ(mask.back(), 0);
    }
  }
}

TEST_F(Schemas, StringsHaveValidCharactersAndEscapes) {
  compile(R"({"type": "string", "maxLength": 1})");
  for (const char* inside : {"\\/", "\\u00e9", "\\uD83D\\uDE00", "\x7F", "\xF4\x8F\xBF\xBF"}) {
    EXPECT_TRUE(writes(fmt::format("\"{}\"", inside))) << inside;
  }
  for (const char* inside : {"\n", "\\x", "\\u12", "\\uD83D", "\\uDE00", "\x80", "\xC3", "\xC0\x80",
                             "\xE0\x80\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "ab"}) {
    EXPECT_FALSE(writes(fmt::format("\"{}\"", inside))) << inside;
  }
}

TEST_F(Schemas, WhiteSpaceIsBounded) {
  compile("{}");
  EXPECT_TRUE(writes("[\n\n" + std::string(32, ' ') + "1 ]"));
  for (const std::string& text : std::vector<std::string>{
           "[\n" + std::string(33, ' ') + "]", "[\n\n\n]", "[  ]", " 1", "1\n", "[1,]", "{,}"}) {
    EXPECT_FALSE(writes(text)) << text;
  }
}

TEST_F(Schemas, LongAndDeepValuesOutliveTheMatchersCache) {
  compile(R"({"items": {"anyOf": [{"$ref": "#"}, {"minLength": 3000, "maxLength": 3000}]}})");
  const auto nested = [](size_t length) {
    return std::string(3000, '[') + '"' + std::string(length, 'a') + '"' + std::string(3000, ']');
  };
  EXPECT_TRUE(writes(nested(3000)));
  EXPECT_FALSE(writes(nested(3001)));
}

TEST_F(Schemas, AmbiguityDoesNotMultiplyWithDepth) {
  compile(R"({"anyOf": [{"items": {"$ref": "#"}, "maxItems": 1},
                        {"items": {"$ref": "#"}, "maxItems": 2}]})");
  EXPECT_TRUE(writes(std::string(200, '[') + std::string(200, ']')));
}

TEST_F(Schemas, BoundsAgreeWithArithmetic) {
  const int hundredths[] = {-1200, -105, -100, -5, 0, 5, 99, 100, 950, 1001};
  for (const int low : hundredths) {
    for (const int high : hundredths) {
      if (high <= low) continue;
      const bool open = (low + high) % 2 == 0;
      compile(Json{{open ? "exclusiveMinimum" : "minimum", low / 100.0},
                   {open ? "exclusiveMaximum" : "maximum", high / 100.0}}
                  .dump());
      for (const int near : hundredths) {
        for (const int value : {near * 10 - 1, near * 10, near * 10 + 1, near * 100}) {
          const bool within = open ? low * 10 < value && value < high * 10
                                   : low * 10 <= value && value <= high * 10;
          for (const std::string& text :
               {fmt::format("{}", value / 1000.0), fmt::format("{:.4f}", value / 1000.0)}) {
            ASSERT_EQ(writes(text), within) << low << " " << high << " " << text;
          }
        }
      }
    }
  }
  compile(R"({"exclusiveMaximum": 1, "minimum": 0, "exclusiveMinimum": true})");
  for (const char* text : {"0", "0.99999999999999999", "00.5", "0.", "-0.0"}) {
    EXPECT_FALSE(writes(text)) << text;
  }
}

TEST_F(Schemas, PatternsAgreeWithPcre) {
  const std::string_view letters[] = {"a", "b", "1", "é", "\"", "-"};
  std::vector<std::string> texts = {""};
  for (size_t i = 0; texts.size() < 259; ++i) {
    for (const std::string_view letter : letters) texts.push_back(texts[i] + std::string(letter));
  }
  for (const char* pattern :
       {"", "a", "^a|b$", "^$", "^(a|b1)*$", "^a{2}", "^.{1,2}$", "^(?:a?)+?b{1,}", "^[^a-b\\d]+$",
        "[\\x22-]é", "^(?<n>[à-ü]|\\D1)$", "a{,", "(^a|1)b", "\\-\\S"}) {
    compile(Json{{"pattern", pattern}}.dump());
    const tokenizer::Regex regex(pattern, tokenizer::Regex::Syntax::rust);
    for (const std::string& text : texts) {
      ASSERT_EQ(writes(Json(text).dump()), regex.find(text).has_value()) << pattern << " " << text;
    }
  }
}

TEST_F(Schemas, WhatCannotBeEnforcedIsNamedIfStrictAndOtherwiseIgnored) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"not", R"({"not": {"type": "null"}})", "null"},
      {"uniqueItems", R"({"items": {"uniqueItems": true}})", "[[1,1]]"},
      {"patternProperties", R"({"patternProperties": {"a": {}}, "additionalProperties": false})",
       R"({"a":1})"},
      {"oneOf", R"({"oneOf": [{"type": "integer"}, {"minimum": 2}]})", "3"},
      {"$ref", R"({"$ref": "other.json#/a"})", "1"},
      {"$ref", R"({"$ref": "#/$defs/missing"})", "1"},
      {"type", R"({"type": "dict"})", "{}"},
      {"required", R"({"required": true})", "{}"},
      {"minLength", R"({"minLength": -1})", "\"\""},
      {"multipleOf", R"({"multipleOf": 0.3})", "1"},
      {"format", R"({"format": "colour"})", "\"\""},
      {"maxLength", R"({"pattern": "^a", "maxLength": 100000})", "\"a\""},
      {"pattern", R"-({"pattern": "(?=a)"})-", "\"\""},
      {"pattern", R"({"pattern": "(a)\\1"})", "\"\""},
      {"pattern", R"({"pattern": "[a"})", "\"\""},
      {"pattern", R"({"pattern": "a.{40}$"})", "\"\""},
      {"pattern", R"({"pattern": "(a{9999}){9999}"})", "\"\""}};
  for (const auto& [keyword, schema, text] : cases) {
    EXPECT_THAT(error_in(schema), HasSubstr(fmt::format("cannot enforce \"{}\"", keyword)));
    compile(schema, false);
    EXPECT_TRUE(writes(text)) << schema;
  }
}

TEST_F(Schemas, ALengthMayTakeAll64Bits) {
  compile(R"({"maxLength": 18446744073709551615})");
  EXPECT_TRUE(writes("\"a\""));
}

TEST_F(Schemas, ABoundMayTakeAll64Bits) {
  compile(R"({"maximum": 18446744073709551615, "enum": [-1]})");
  EXPECT_TRUE(writes("-1"));
}

TEST_F(Schemas, BadAndHugeOnesAreRefused) {
  Json branching;
  for (int i = 0; i < 40; ++i) {
    branching["allOf"].push_back({{"anyOf", {{{"minimum", i}}, {{"maximum", i}}}}});
  }
  Json chain = {{"$ref", "#/$defs/0"}};
  for (int i = 0; i < 5000; ++i) {
    chain["$defs"][std::to_string(i)] = {{"$ref", fmt::format("#/$defs/{}", i + 1)}};
  }
  const std::pair<std::string, const char*> cases[] = {
      {"{", "not valid JSON"},
      {std::string("{}") + '\0' + "more", "holds a zero byte"},
      {"[]", "expected a JSON schema"},
      {std::string(100, '[') + std::string(100, ']'), "deeper than 64 levels"},
      {"false", "no value"},
      {R"({"type": "integer", "minimum": 0.2, "maximum": 0.8})", "no value"},
      {R"({"required": ["a"], "additionalProperties": {"$ref": "#"}})", "no value"},
      {branching.dump(), "too large"},
      {chain.dump(), "more than 256 subschemas"}};
  for (const auto& [schema, message] : cases) {
    EXPECT_THAT(error_in(schema, false), HasSubstr(message));
  }
}

}  // namespace
}  // namespace quern::testing
