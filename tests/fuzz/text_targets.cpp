#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/npy_reader.h"
#include "chat/toy_formats.h"
#include "checkpoint/checkpoint.h"
#include "fuzz/targets.h"
#include "grammar/walk.h"
#include "support/errors.h"
#include "support/files.h"
#include "text/corpus.h"
#include "text/jinja/from_json.h"
#include "text/jinja/template.h"
#include "text/tokenizer/utf8.h"
#include "tokenizer/fixtures.h"

namespace quern::testing {
namespace {

using Json = nlohmann::ordered_json;
using namespace std::string_literals;

std::filesystem::path write(const std::filesystem::path& name, std::string_view content) {
  static const TemporaryFolder kFolder;
  return kFolder.write(name, content);
}

bool is_utf8(std::string_view text) {
  return !tokenizer::find_invalid_utf8(text);
}

VocabularySource vocabulary_in(std::string_view file) {
  if (file.starts_with("GGUF")) return open_text_assets(write("v.gguf", file)).vocabulary;
  if (file.starts_with('{')) return TokenizerFile{write("tokenizer.json", file)};
  return WordPieceFile{write("vocab.txt", file)};
}

// A text, and the file of a vocabulary.
void read_tokenizer(std::string_view input) {
  const std::string_view text = take_part(input);
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(vocabulary_in(input));
  if (!tokenizer) return;
  const std::vector<TokenId> plain = tokenizer->encode(text, {false, false});
  EXPECT_LE(tokenizer->frame(plain, 16).ids.size(), 16);
  // Most vocabularies refuse a pair.
  error_of([&] { EXPECT_LE(tokenizer->frame(plain, plain, 16).ids.size(), 16); });
  for (const auto& ids : {plain, tokenizer->encode(text, {})}) {
    for (const TokenId id : ids) {
      EXPECT_TRUE(id >= 0 && id < tokenizer->size()) << id;
      tokenizer->bytes(id);
    }
  }
}

Inputs tokenizer_seeds() {
  const std::string text =
      "It's 12345  İzmir\r\n<s>[CLS]<|im_end|> 日本語😀 e\u0301\t"s + kPartBreak;
  Inputs seeds{text + "[UNK]\n[CLS]\n[SEP]\nit\n##s\n"};
  for (const std::string& style : style_names()) {
    if (const std::string file = file_of(style); !file.empty()) seeds.push_back(text + file);
  }
  return seeds;
}

const Json& language_cases() {
  static const Json kCases = Json::parse(read_file("tests/fixtures/chat/language.json"));
  return kCases;
}

void read_template(std::string_view source) {
  constexpr size_t kSteps = 100'000;
  const jinja::Value context = jinja::from_json(language_cases()["context"]);
  const jinja::Text text = jinja::render(source, context.dict(), fixture_time(), kSteps);
  EXPECT_TRUE(is_utf8(text.view()) || !is_utf8(source));
}

Inputs template_seeds() {
  Inputs seeds = language_cases()["refused"];
  for (const auto& item : language_cases()["rendered"].items()) seeds.push_back(item.key());
  return seeds;
}

// The first byte of an input chooses a format, and how it is asked.
struct Asking {
  explicit Asking(std::string_view& input) : bits(input.empty() ? 0 : input.front()) {
    input.remove_prefix(input.empty() ? 0 : 1);
  }

  const ToyFormat& toy() const {
    static const std::vector<ToyFormat> kToys(std::begin(kFamilies), std::end(kFamilies));
    return kToys[(bits & 7) % kToys.size()];
  }
  bool has(int bit) const { return (bits >> (3 + bit) & 1) != 0; }

  uint8_t bits;
};

// A reply need not be UTF-8, so all but its tags go a byte to a token.
std::vector<TokenId> tokens_of(std::string_view text, const Tokenizer& tokenizer) {
  std::vector<TokenId> tokens;
  while (!text.empty()) {
    const std::string_view tag = text.substr(0, text.substr(0, 20).find('>') + 1);
    const std::optional<TokenId> token = tag.empty() ? std::nullopt : tokenizer.find(tag);
    tokens.push_back(token.value_or(static_cast<uint8_t>(text.front())));
    text.remove_prefix(token ? tag.size() : 1);
  }
  return tokens;
}

// Tools, and what a model replies. The reply then goes back into the conversation.
void read_reply(std::string_view input) {
  const Asking asking(input);
  const ChatFormat& format = *asking.toy().format;
  Conversation conversation{.messages = {{"user", "Hi"}},
                            .tools = parse_tools(take_part(input), "tools"),
                            .tool_use = {.parallel = !asking.has(0), .streamed = asking.has(1)}};
  const ParsedReply reply(*format.parser(conversation, format.render(conversation)),
                          tokens_of(input, *asking.toy().tokenizer));
  EXPECT_TRUE(is_utf8(reply.reasoning) && is_utf8(reply.answer) && is_utf8(reply.malformed));
  conversation.messages.push_back({"assistant", reply.answer, reply.reasoning});
  for (ToolCall call : reply.calls) {
    EXPECT_TRUE(is_utf8(call.name) && is_utf8(call.arguments));
    EXPECT_TRUE(asking.has(1) || Json::accept(call.arguments)) << call.arguments;
    call.id = std::to_string(conversation.messages.size());
    conversation.messages[1].tool_calls.push_back(call);
    conversation.messages.push_back({.role = "tool", .content = "Done", .tool_call_id = call.id});
  }
  format.render(conversation);
}

Inputs reply_seeds() {
  const std::string tools = R"([{"name": "f", "description": "Does\nit", "parameters": {"type":
    "object", "properties": {"a": {"type": "string", "enum": ["x"], "default": "x"}, "b": {"type":
    "array", "items": {"oneOf": [{"type": ["number", "null"]}, {"$ref": "#"}]}}},
    "required": ["a"]}}])";
  const std::string arguments = R"({"a": "é\n\ud83d\ude00", "b": [1.5e3, null, true, {}]})";
  const Inputs replies{
      "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary "
      "to=functions.f <|constrain|>json<|message|>" +
          arguments + "<|call|><|channel|>final<|message|>No<|return|>",
      R"(<|channel>thought
Hm<channel|>No<|tool_call>call:f{a:<|"|>é<|"|>,b:[1.5,null,true,{c:{}}]}<tool_call|>)" +
          "<|tool_response><turn|>"s,
      R"(<think>Hm</think>No <tool_call>{"name": "f", "arguments": )" + arguments +
          "}</tool_call><|im_end|>",
      R"(<|python_tag|>{"name": "f", "parameters": )" + arguments + "}<|eom_id|><|eot_id|>",
      R"(<think>Hm</think><tool_call>{"arguments": )" + arguments +
          R"(, "name": "f"}</tool_call>)"};
  Inputs seeds;
  for (size_t family = 0; family < replies.size(); ++family) {
    for (const char flags : {'@', 'P'}) {
      seeds.push_back(static_cast<char>(flags + family) + tools + kPartBreak + replies[family]);
    }
  }
  return seeds;
}

// A schema for the answer, or for the arguments of a call. What it allows must parse.
void read_schema(std::string_view input) {
  const Asking asking(input);
  const std::string schema(take_part(input));
  const ToyFormat& toy = asking.toy();
  Conversation conversation{.messages = {{"user", "Hi"}}, .reasoning = Reasoning::off};
  if (asking.has(0)) {
    conversation.tools = parse_tools(R"([{"name": "f", "parameters": )" + schema + "}]", "tools");
    for (Tool& tool : conversation.tools) tool.strict = asking.has(1);
    conversation.tool_use = {.choice = ToolChoice::required};
  } else {
    conversation.response_format = {schema, asking.has(1)};
  }
  const std::vector<TokenId> prompt = toy.format->render(conversation);
  Walker walker(*toy.tokenizer, toy.format->stop_tokens(), schema.size());
  const auto tokens = walker.walk(*toy.format->grammar(conversation, prompt), 120);
  if (!walker.has_ended(tokens)) return;
  const ParsedReply reply(*toy.format->parser(conversation, prompt), tokens);
  SCOPED_TRACE(outline(*toy.tokenizer, tokens));
  EXPECT_EQ(reply.malformed, "");
  EXPECT_TRUE(asking.has(0) ? !reply.calls.empty() : Json::accept(reply.answer));
}

Inputs schema_seeds() {
  std::istringstream lines(read_file("tests/fixtures/grammar/schemas.jsonl"));
  Inputs seeds;
  for (std::string line; std::getline(lines, line);) {
    seeds.push_back(static_cast<char>('@' + seeds.size() % 32) +
                    Json::parse(line)["schema"].dump());
  }
  return seeds;
}

// A corpus or a NumPy array.
void read_table(std::string_view input) {
  const std::string column(take_part(input));
  const auto path = write("table", input);
  if (input.starts_with('\x93')) {
    EXPECT_LE(read_npy(path, 1000).values.size(), 1000);
    return;
  }
  InputFile file(path);
  CorpusReader reader(file, {.column = column.empty() ? std::nullopt : std::optional(column)});
  while (const auto row = reader.next()) EXPECT_TRUE(is_utf8(row->text));
  EXPECT_EQ(reader.bytes_read(), file.size());
}

Inputs table_seeds() {
  return {"Text\0Title\r\n\r\nid; text\r\n1; \"a\"\"\r\nb\"\r\n"s,
          "\0\xEF\xBB\xBF{\"text\": \"é\", \"n\": [1]}\n\"b\"\n"s,
          "\0\xFF\xFE=\xD8\0\xDE\n\0\xE9\0"s,
          "\0\x93NUMPY\1\0\x3b\0{'descr': '<f4', 'fortran_order': False, 'shape': (1, 2), }"
          "12345678"s};
}

}  // namespace

std::vector<FuzzTarget> text_targets() {
  return {{"tokenizer", read_tokenizer, tokenizer_seeds},
          {"template", read_template, template_seeds},
          {"reply", read_reply, reply_seeds},
          {"schema", read_schema, schema_seeds},
          {"table", read_table, table_seeds}};
}

}  // namespace quern::testing
