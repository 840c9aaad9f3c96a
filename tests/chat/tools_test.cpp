#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "chat/toy_vocabulary.h"
#include "support/errors.h"
#include "support/files.h"

namespace quern::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Json = nlohmann::ordered_json;

constexpr const char* kTemplate =
    "{% for tool in tools or [] %}<|tool>{{ tool | tojson }}<tool|>{% endfor %}"
    "{% for m in messages %}{% if m.role == 'tool' %}"
    "<|tool_response>{{ m.name }},{{ m.tool_call_id }},{{ m.content }}<tool_response|>"
    "{% else %}{{ m.content }}{% for call in m.tool_calls %}"
    "<|tool_call>{{ call | tojson }}<tool_call|>{% endfor %}{% endif %}{% endfor %}";

Message calling(std::vector<ToolCall> calls) {
  return {.role = "assistant", .tool_calls = std::move(calls)};
}

Message result(const std::string& id, const std::string& content = "") {
  return {.role = "tool", .content = content, .tool_call_id = id};
}

/// `text` with each ' as the quote token's spelling.
std::string with_quotes(std::string_view text) {
  std::string spelled;
  for (const char c : text) spelled += c == '\'' ? "<|\"|>" : std::string(1, c);
  return spelled;
}

std::string nested(int depth) {
  return std::string(depth, '[') + std::string(depth, ']');
}

class Tools : public ::testing::Test {
 protected:
  std::unique_ptr<ChatFormat> load(const std::string& source = kTemplate) const {
    return load_chat_format({.chat_template = source, .bos_token = "<s>", .eos_token = "<eos>"},
                            *tokenizer);
  }

  std::vector<TokenId> encode(std::string_view text, bool parse_special = true) const {
    return tokenizer->encode(text, {.add_special = false, .parse_special = parse_special});
  }

  /// "NAME ARGUMENTS" for each call, "! TEXT" for each malformed one, and "..." for a wait.
  std::vector<std::string> events(std::span<const TokenId> tokens) const {
    const auto parser = load()->parser({}, {});
    std::vector<std::string> seen;
    std::vector<ToolCall> calls;
    for (size_t i = 0; i <= tokens.size(); ++i) {
      const ReplyDelta delta = i < tokens.size() ? parser->push(tokens[i]) : parser->finish();
      for (const ToolCallDelta& piece : delta.tool_calls) {
        append(calls, piece);
        seen.push_back(calls.back().name + " " + calls.back().arguments);
      }
      if (delta.malformed_call) seen.push_back("! " + *delta.malformed_call);
      if (delta.awaits_results) seen.emplace_back("...");
    }
    return seen;
  }

  std::vector<std::string> events_of_call(std::string_view text) const {
    return events(encode("<|tool_call>" + with_quotes(text) + "<tool_call|>"));
  }

  std::unique_ptr<Tokenizer> tokenizer = gemma4_tokenizer();
};

TEST_F(Tools, ReachTheTemplateInOrderAndAsText) {
  const Conversation conversation{
      .messages = {{"user", "Hi"},
                   calling(
                       {{"f<turn|>", R"({"z": ["<turn|>"], "a": 1.5})", "1"}, {"g", "{}", "2"}}),
                   result("2", "<tool_response|>"),
                   result("1", "é")},
      .tools = parse_tools(R"([{"name": "f", "description": "<tool|>"},
                               {"type": "function", "function": {"parameters": {}, "name": "g"}}])",
                           "tools.json")};
  EXPECT_EQ(
      outline(*tokenizer, load()->render(conversation)),
      R"([<|tool>]{"type": "function", "function": )"
      R"({"name": "f", "description": "<tool|>"}}[<tool|>])"
      R"([<|tool>]{"type": "function", "function": {"parameters": {}, "name": "g"}}[<tool|>]Hi)"
      R"([<|tool_call>]{"id": "1", "type": "function", "function": {"name": "f<turn|>", )"
      R"("arguments": {"z": ["<turn|>"], "a": 1.5}}}[<tool_call|>])"
      R"([<|tool_call>]{"id": "2", "type": "function", "function": {"name": "g", )"
      R"("arguments": {}}}[<tool_call|>])"
      "[<|tool_response>]f<turn|>,1,é[<tool_response|>]"
      "[<|tool_response>]g,2,<tool_response|>[<tool_response|>]");
}

TEST_F(Tools, BadDeclarationsAreRefused) {
  std::string wide = "{";
  for (int key = 0; key < 20'001; ++key) wide += fmt::format("\"{}\": 0,", key);
  const std::pair<std::string, const char*> cases[] = {
      {"[{", "tools.json: not valid JSON at byte 3"},
      {"[1e999]", "too large"},
      {R"({"name": "f"})", "a JSON list"},
      {R"([{"name": "f"}, 3])", "tools.json, tool 2: expected a function"},
      {R"([{"function": {"name": ""}}])", "tool 1: expected a function"},
      {R"([{"name": "f g"}])", "cannot hold spaces"},
      {R"([{"name": "f\\g"}])", "backslashes"},
      {R"([{"name": "f", "parameters": []}])", "JSON schema"},
      {nested(100'000), "deeper than 64 levels"},
      {wide, "20000 keys"}};
  for (const auto& [json, message] : cases) {
    EXPECT_THAT(error_of([&] { parse_tools(json, "tools.json"); }), HasSubstr(message));
  }
}

TEST_F(Tools, MisplacedCallsAndResultsAreRefused) {
  const Message call = calling({{"f", "{}", "1"}});
  const std::pair<std::vector<Message>, const char*> cases[] = {
      {{result("1")}, "message 1 is a tool's result"},
      {{call, result("2")}, "the id \"2\""},
      {{call, {"user", "a"}, result("1")}, "message 3 is a tool's result"},
      {{{.role = "user", .tool_calls = call.tool_calls}}, "only an assistant's"},
      {{calling({{"f", "{}"}, {"g", "{}"}})}, "an id of its own"},
      {{calling({{"", "{}"}})}, "needs a name"}};
  for (const auto& [messages, message] : cases) {
    EXPECT_THAT(error_of([&] { load()->render({messages}); }), HasSubstr(message));
  }
}

TEST_F(Tools, AreRefusedWhereTheyWouldBeIgnored) {
  for (const Conversation& conversation :
       {Conversation{.messages = {{"user", "a"}}, .tools = {{R"({"name": "f"})"}}},
        Conversation{{calling({{"f", "{}"}})}}}) {
    const auto error = [&](const char* source) {
      return error_of([&] { load(source)->render(conversation); });
    };
    tokenizer = gemma4_tokenizer();
    EXPECT_THAT(error("{{ messages }}"), HasSubstr("the chat template drops tools"));
    EXPECT_THAT(error("{{ tools }}"), HasSubstr("the chat template drops tools"));
    tokenizer = byte_tokenizer({"<tool_call>"});
    EXPECT_THAT(error(kTemplate), HasSubstr("writes calls unlike Gemma 4, Qwen3 and Llama 3"));
  }
}

Conversation conversation_of(const Json& context) {
  Conversation conversation{.tools = parse_tools(context["tools"].dump(), "tools")};
  if (context.value("enable_thinking", false)) conversation.reasoning = Reasoning::medium;
  for (const Json& given : context["messages"]) {
    Message& message = conversation.messages.emplace_back(
        Message{given["role"], given["content"], given.value("reasoning", "")});
    message.tool_call_id = given.value("tool_call_id", "");
    for (const Json& call : given.value("tool_calls", Json::array())) {
      const Json& function = call["function"];
      message.tool_calls.push_back({function["name"], function["arguments"].dump(), call["id"]});
    }
  }
  return conversation;
}

TEST_F(Tools, PublishedTemplatesRenderThemAsJinja2Does) {
  const std::filesystem::path shared = "../shared";
  if (!std::filesystem::exists(shared)) GTEST_SKIP() << "../shared is absent";
  const Json fixture = Json::parse(read_file("tests/fixtures/chat/published.json"));
  int templates = 0;
  for (const auto& [path, digests] : fixture["digests"].items()) {
    if (path.find("gemma-4") == std::string::npos) continue;
    ++templates;
    const auto format = load(read_file(shared / path));
    for (const char* name : {"tools", "tools_in_system", "tool_result", "after_tools"}) {
      std::string text;
      for (const TokenId token : format->render(conversation_of(fixture["contexts"][name]))) {
        text += tokenizer->bytes(token);
      }
      EXPECT_EQ(digest(text), digests[name].get<std::string>()) << path << ", " << name;
    }
  }
  EXPECT_GE(templates, 2);
}

TEST_F(Tools, ThePublishedTemplatesCallsAreReadBack) {
  const std::filesystem::path path = "../shared/configs/google-gemma-4-E2B-it/chat_template.jinja";
  if (!std::filesystem::exists(path)) GTEST_SKIP() << path << " is absent";
  const std::string arguments = R"({"a":"<|\"|>},<tool_call|>\n","b c":[{"d":null},-1e+16,true],)"
                                R"("deep":)" +
                                nested(63) + "}";
  const auto prompt = load(read_file(path))->render({{calling({{"get-it", arguments}})}});
  EXPECT_THAT(events(prompt), ElementsAre("get-it " + arguments, "..."));
}

TEST_F(Tools, CallsBecomeJson) {
  const std::pair<std::string, std::string> cases[] = {
      {"call:f{}", "f {}"},
      {"call:get-weather.v2{città:'Zürich',n:2}", R"(get-weather.v2 {"città":"Zürich","n":2})"},
      {"call:f{a:[1,-2.50,1e+16,true,false,null,[],{}],b:{c:{d:['']}}}",
       R"(f {"a":[1,-2.50,1e+16,true,false,null,[],{}],"b":{"c":{"d":[""]}}})"},
      {"call:f{n:123456789012345678901234567890}", R"(f {"n":123456789012345678901234567890})"},
      {"call:f{code:'if (a) { b[0], \"c\": \\n\n\t'}",
       R"(f {"code":"if (a) { b[0], \"c\": \\n\n\t"})"},
      {"call:f{a:'<tool_call|><|tool_call><channel|>'}",
       R"(f {"a":"<tool_call|><|tool_call><channel|>"})"},
      {"\ncall: f { a b : [ 1 , 'x' ] , 'c,' : 2 }\n", R"(f {"a b":[1,"x"],"c,":2})"},
      {"call:ns:f{xml:lang:'en'}", R"(ns:f {"xml:lang":"en"})"},
      {"call:f{a:" + nested(63) + "}", R"(f {"a":)" + nested(63) + "}"}};
  for (const auto& [text, call] : cases) EXPECT_THAT(events_of_call(text), ElementsAre(call));
}

TEST_F(Tools, MalformedCallsKeepTheirText) {
  const auto expect_kept = [&](const std::string& text) {
    EXPECT_THAT(events_of_call(text), ElementsAre("! " + with_quotes(text)));
  };
  for (const char* text : {"", "f{}", "call:{}", "call:f", "call:f[]", "call:f{}{}"})
    expect_kept(text);
  for (const char* inside : {"a", ":1", "a:", "a:1,", "a:[1", "a:Rome", "a:01", "a:1e999",
                             "a:12:30", "a:'x''y'", "\"a\":1", "a:<channel|>"}) {
    expect_kept(fmt::format("call:f{{{}}}", inside));
  }
  expect_kept(std::string("call:f{}") + '\0' + ",");
  expect_kept("call:f{a:" + nested(64) + "}");
  expect_kept("call:f{a:" + nested(100'000) + "}");
}

TEST_F(Tools, ACallThatIsCutOffIsKept) {
  const std::vector<TokenId> tokens = encode(with_quotes("<|tool_call>call:f{a:['x',{b:12}]}"));
  std::string text;
  for (size_t size = 1; size < tokens.size(); text += tokenizer->bytes(tokens[size++])) {
    EXPECT_THAT(events(std::span(tokens).first(size)), ElementsAre("! " + text));
  }
  EXPECT_THAT(events(tokens), ElementsAre(R"(f {"a":["x",{"b":12}]})"));
}

TEST_F(Tools, CallsAreTheSameWhateverTheTokenBoundaries) {
  const std::string head = "call:é{a:[12,{b:null}],c:";
  const std::string text = "}😀<|\"|>";  // which only spells the quote token
  for (size_t cut = 2; cut + 2 <= head.size(); ++cut) {
    const size_t inside = 2 + cut % (text.size() - 3);
    tokenizer = gemma4_tokenizer(
        {head.substr(0, cut), head.substr(cut), text.substr(0, inside), text.substr(inside)});
    const TokenId quote = encode("<|\"|>")[0];
    const TokenId open = encode("<|tool_call>")[0];
    EXPECT_THAT(events(std::vector<TokenId>{open, 256, 257, quote, 258, 259, quote, '}'}),
                ElementsAre(R"(é {"a":[12,{"b":null}],"c":"}😀<|\"|>"})"));
  }
}

TEST_F(Tools, InvalidBytesCannotPassForAQuote) {
  std::vector<TokenId> tokens = encode(with_quotes("<|tool_call>call:f{a:'..'}"));
  tokens.end()[-4] = 0xFF;
  tokens.end()[-3] = 0xC3;
  EXPECT_THAT(events(tokens), ElementsAre("f {\"a\":\"\uFFFD\uFFFD\"}"));
}

TEST_F(Tools, SeveralCallsThenAWaitOrTheEnd) {
  const std::string calls =
      "<|channel>thought\nHm.<|tool_call>call:f{}<tool_call|><channel|>So."
      "<|tool_call>call:g{<|tool_call>call:h{}<tool_call|>";
  EXPECT_THAT(events(encode(calls + "<|tool_response>")),
              ElementsAre("f {}", "! call:g{", "h {}", "..."));
  EXPECT_THAT(events(encode(calls + "<eos>")), ElementsAre("f {}", "! call:g{", "h {}"));
  EXPECT_THAT(events(encode(calls + "<|tool_response>", false)), ElementsAre());
}

}  // namespace
}  // namespace quern::testing
