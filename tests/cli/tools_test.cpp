// `run --tools` and `--schema`, on a tiny model whose vocabulary is made to fit the ids that it
// generates.
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/process.h"
#include "support/files.h"

namespace quern::testing {
namespace {

using nlohmann::json;
using ::testing::HasSubstr;

// For one message, the prompt is the name of the first tool.
constexpr const char* kTemplate =
    "{{ tools[0].function.name if messages | length == 1 else [tools, messages] }}";

const std::set<std::string> kGemma4Tags = {"<|channel>",   "<channel|>", "<|tool_call>",
                                           "<tool_call|>", "<|\"|>",     "<|tool_response>"};

class CliTools : public ::testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::copy("tests/fixtures/models/llama", folder_.path() / "model");
    folder_.write("model/chat_template.jinja", kTemplate);
    folder_.write("tools.json", R"([{"function": {"name": "f", "parameters": {}}}])");
    spell({});
    const Result first = run({"-n", "5", "--json"});
    ASSERT_EQ(first.code, 0) << first.err;
    ids_ = json::parse(first.out)["ids"].get<std::vector<int>>();
    ASSERT_EQ(std::set(ids_.begin(), ids_.end()).size(), 5);
    ASSERT_THAT(ids_, ::testing::Each(::testing::Gt(0)));
  }

  /// Makes the model's reply read as `reply`. Token 0 is the prompt.
  void spell(const std::vector<std::string>& reply,
             const std::set<std::string>& tags = kGemma4Tags) const {
    constexpr int kVocabulary = 83;
    json vocabulary = {{"f", 0}};
    for (size_t i = 0; i < reply.size(); ++i) vocabulary[reply[i]] = ids_[i];
    auto tag = tags.begin();
    for (int id = kVocabulary - 1; id > 0; --id) {
      if (std::ranges::count(ids_, id) > 0) continue;
      while (tag != tags.end() && vocabulary.contains(*tag)) ++tag;
      vocabulary[tag != tags.end() ? *tag : "word" + std::to_string(id)] = id;
    }
    json tokenizer = {
        {"model", {{"type", "BPE"}, {"merges", json::array()}, {"vocab", vocabulary}}}};
    for (const std::string& special : tags) {
      tokenizer["added_tokens"].push_back(
          {{"id", vocabulary[special]}, {"content", special}, {"special", true}});
    }
    folder_.write("model/tokenizer.json", tokenizer.dump());
  }

  Result run(Words arguments) const {
    arguments.insert(arguments.begin(), {"run", folder_.path() / "model", "Hi", "--seed", "1",
                                         "--temp", "50", "--tools", folder_.path() / "tools.json"});
    return run_quern(arguments);
  }

  TemporaryFolder folder_;
  std::vector<int> ids_;
};

TEST_F(CliTools, PrintsCallsAfterTheAnswer) {
  spell({"Wait.", "<|tool_call>", "call:f{a:[1]}", "<tool_call|>", "<|tool_response>"});
  const std::string call = R"({"name": "f", "arguments": {"a":[1]}})";
  EXPECT_EQ(run({}).out, "Wait.\n" + call + "\n");
  const json reply = json::parse(run({"--json"}).out);
  EXPECT_EQ(reply["text"], "Wait.");
  EXPECT_EQ(reply["tool_calls"], json::array({json::parse(call)}));
  EXPECT_EQ(reply["finish_reason"], "tool_calls");
}

TEST_F(CliTools, PrintsAnIndentedCallOnOneLine) {
  spell({"<tool_call>", R"({"name": "f", )", "\"arguments\": {\n", "}}</tool_call>", "Wait."}, {});
  folder_.write("model/chat_template.jinja", "f");
  EXPECT_EQ(run({"-n", "4"}).out, "{\"name\": \"f\", \"arguments\": { }}\n");
}

TEST_F(CliTools, ReportsACallThatWasCutOff) {
  spell({"<|tool_call>", "call:f{", "a:", "1", "}"});
  const Result result = run({"-n", "3"});
  EXPECT_EQ(result.out, "");
  EXPECT_THAT(result.err, HasSubstr(R"(unfinished: "call:f{a:")"));
  const json reply = json::parse(run({"-n", "3", "--json"}).out);
  EXPECT_EQ(reply["tool_calls"], json::array());
  EXPECT_EQ(reply["malformed_tool_calls"], json::array({"call:f{a:"}));
  EXPECT_EQ(reply["finish_reason"], "length");
}

TEST_F(CliTools, AChoiceOverrulesTheModel) {
  spell({"Wait.", "<tool_call|>", "call:f{}", "<|tool_call>", "<|tool_response>"});
  for (const char* choice : {"required", "f"}) {
    const json reply = json::parse(run({"--tool-choice", choice, "--json"}).out);
    EXPECT_EQ(reply["text"], "");
    EXPECT_EQ(reply["tool_calls"][0]["name"], "f");
  }
  EXPECT_THAT(run({"--tool-choice", "g"}).err, HasSubstr("\"g\" is not among the tools"));
}

TEST_F(CliTools, ASchemaComesInPlaceOrInAFile) {
  spell({"]", "2", "1", "[", "Wait."});
  const std::string schema = R"({"const": [1], "not": false})";
  // The tag after an answer becomes the stop token.
  folder_.write("model/chat_template.jinja",
                "f{{ messages[1].content + '<tool_call|>' if messages[1] }}");
  EXPECT_THAT(run_quern({"run", folder_.path() / "model", "Hi", "--schema", schema}).err,
              HasSubstr("cannot enforce \"not\""));
  for (const std::string& given : {schema, folder_.write("schema.json", schema).string()}) {
    EXPECT_EQ(run_quern({"run", folder_.path() / "model", "Hi", "--seed", "1", "--temp", "50",
                         "--schema", given, "--no-strict"})
                  .out,
              "[1]\n");
  }
}

TEST_F(CliTools, RefusesWhatWouldLoseThem) {
  EXPECT_EQ(run({"--raw"}).code, 2);
  std::filesystem::remove(folder_.path() / "model/chat_template.jinja");
  const Result without_template = run({"-n", "1"});
  EXPECT_NE(without_template.code, 0);
  EXPECT_THAT(without_template.err, HasSubstr("chat template"));
  folder_.write("tools.json", "[{}]");
  EXPECT_THAT(run({}).err, HasSubstr("tools.json, tool 1: expected a function"));
}

}  // namespace
}  // namespace quern::testing
