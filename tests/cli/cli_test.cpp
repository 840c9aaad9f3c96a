// The real program, used as a person or a script would use it.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/checks.h"
#include "cli/process.h"
#include "support/files.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

constexpr const char* kLlama = "tests/fixtures/models/llama";
constexpr const char* kGptOss = "tests/fixtures/models/gpt-oss";
constexpr const char* kSmolLm = "HuggingFaceTB/SmolLM2-135M-Instruct";
constexpr int kVocabulary = 83;
constexpr const char* kTemplate =
    "{% for message in messages %}{{ message.role }}:{{ message.content }};{% endfor %}";

/// The tiny Llama with a token for each of these characters, and <s> at the start of a text.
class Cli : public ::testing::Test {
 protected:
  Cli() {
    json vocabulary = {{"<s>", 0}, {"é", 1}};
    for (const char letter : std::string("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                         "0123456789 \n\x1b\x07:;<>/[],.?!-+=*")) {
      const size_t id = vocabulary.size();
      vocabulary[std::string(1, letter)] = id;
    }
    json tokenizer = json::parse(R"({
      "model": {"type": "BPE", "merges": []},
      "added_tokens": [{"id": 0, "content": "<s>", "special": true}],
      "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}},
                   {"Sequence": {"id": "A", "type_id": 0}}],
        "special_tokens": {"<s>": {"ids": [0]}}}})");
    tokenizer["model"]["vocab"] = vocabulary;
    fs::copy(kLlama, model());
    put("tokenizer.json", tokenizer.dump());
    put("chat_template.jinja", kTemplate);
  }

  std::string model() const { return path("model"); }
  std::string path(const std::string& name) const { return folder_.path() / name; }
  void put(const std::string& name, std::string_view content) const {
    folder_.write("model/" + name, content);
  }
  Words run(const Words& arguments) const {
    return Words{"run", model(), "--seed", "1"} + arguments;
  }

  /// Makes every weight a NaN, and leaves the header whole.
  void spoil_weights() const {
    std::string bytes = read_file(model() + "/model.safetensors");
    uint64_t header = 0;
    std::memcpy(&header, bytes.data(), sizeof header);
    std::fill(bytes.begin() + static_cast<int64_t>(sizeof header + header), bytes.end(), '\xff');
    put("model.safetensors", bytes);
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(Cli, GivesHelpAndItsVersion) {
  EXPECT_THAT(run_quern({"--version"}).out, StartsWith("quern 0."));
  EXPECT_THAT(run_quern({"--help"}).out, HasSubstr("tokenize"));
  for (const std::string command : {"run", "score", "inspect", "verify", "bench"}) {
    const Result help = run_quern({command, "--help"});
    EXPECT_EQ(help.code, 0);
    for (const char* flag :
         {"--device", "--threads", "--context", "--memory", "--cache", "--deterministic"}) {
      EXPECT_THAT(help.out, HasSubstr(flag)) << command;
    }
  }
}

TEST_F(Cli, RefusesBadUsageWithCode2) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{}, "expected a command"},
      {{"frob"}, "not 'frob'"},
      {{"run"}, "MODEL is required"},
      {run({}), "no prompt"},
      {run({"hi", "--frob"}), "--frob"},
      {run({"hi", "there"}), "there"},
      {run({"hi", "-n", "0"}), "-n got '0'"},
      {run({"hi", "-n", "99999999999"}), "whole number"},
      {run({"hi", "--temp", "nan"}), "expected a number"},
      {run({"hi", "--temp", "-1"}), "temperature is -1"},
      {run({"hi", "--top-p", "1.5"}), "top-p"},
      {run({"hi", "--device", "tpu"}), "one of auto, cpu"},
      {run({"hi", "--memory", "12 parsecs"}), "a size such as"},
      {run({"hi", "--reasoning", "max"}), "off, low, medium, high"},
      {run({"hi", "--raw", "--system", "x"}), "excludes"},
      {run({"hi", "--stop", ""}), "some text"},
      {{"score", kLlama}, "--text, --file or --ids"},
      {{"score", kLlama, "--ids", "1,,2"}, "--ids got ''"},
      {{"score", kLlama, "--ids", "1", "--text", "a"}, "excludes"},
      {{"tokenize", model()}, "needs a text"},
      {{"bench", kLlama, "--prompt", "0", "--gen", "0"}, "nothing to time"},
  };
  for (const auto& [arguments, reason] : cases) expect_refusal(arguments, 2, reason);
}

TEST_F(Cli, RefusesBadInputWithCode1) {
  put("foreign.gguf", std::string(4096, 'x'));
  const std::string gguf = read_file("tests/fixtures/models/llama-k-quants.gguf");
  put("short.gguf", gguf.substr(0, gguf.size() / 2));
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"run", path("absent"), "hi"}, "absent"},
      {{"run", model() + "/foreign.gguf", "hi"}, "foreign.gguf"},
      {{"inspect", model() + "/short.gguf"}, "short.gguf"},
      {{"run", kLlama, "hi"}, "has no vocabulary"},
      {run({"hi", "--memory", "1.5KiB"}), "--memory allows 1.5 kB"},
      {run({std::string(99, 'a'), "--raw", "--context", "64"}),
       "100 tokens but the context holds 64"},
      {run({std::string(600, 'a'), "--raw", "-n", "5"}), "601 tokens but the context holds 512"},
      {{"score", kLlama, "--ids", "1,83"}, "expected 0 to 82"},
      {{"score", model(), "--file", path("absent")}, "No such file"},
      {{"score", model(), "--file", model()}, "Is a directory"},
      {{"score", kLlama, "--ids", "1,2", "--logits", path("absent/l.npy")}, "cannot write"},
      {{"bench", kLlama, "--depth", "500"}, "needs 630 tokens"},
  };
  for (const auto& [arguments, reason] : cases) expect_refusal(arguments, 1, reason);
}

TEST_F(Cli, ReportsDamagedWeightsAndLeavesNoOutputFile) {
  spoil_weights();
  expect_refusal(run({"hi"}), 1, "not finite");
  expect_refusal({"verify", model()}, 1, "not finite");
  fs::create_directory(path("out"));
  expect_refusal({"score", model(), "--ids", "1,2", "--logits", path("out/l.npy")}, 1,
                 "not finite");
  EXPECT_TRUE(fs::is_empty(path("out")));
}

TEST_F(Cli, TokenizesExactlyTheBytesGiven) {
  EXPECT_EQ(run_quern({"tokenize", model(), "a<s>"}).out, "[0, 2, 0]\n");
  EXPECT_EQ(run_quern({"tokenize", model(), "<s>", "--no-special"}).out, "[70, 20, 71]\n");
  EXPECT_EQ(run_quern({"tokenize", model(), "[a,b]"}).out, "[0, 73, 2, 75, 3, 74]\n");
  EXPECT_EQ(run_quern({"tokenize", model(), ""}).out, "[0]\n");
  for (const std::string text : {"[[aabb]]", "[[]]", "++"}) {
    EXPECT_EQ(run_quern({"tokenize", model(), text}).out,
              run_quern({"tokenize", model(), "--file", "-"}, {.input = text}).out);
  }
  EXPECT_EQ(run_quern({"tokenize", model(), "--file", "-"}, {.input = "é\n"}).out, "[0, 1, 65]\n");
}

TEST_F(Cli, StreamsWhatItsJsonHolds) {
  const json reply = json_of(run({"hi", "-n", "40"}));
  EXPECT_EQ(reply["ids"].size(), 40);
  EXPECT_EQ(reply["finish_reason"], "length");
  EXPECT_EQ(reply["prompt_tokens"], std::strlen("user:hi;"));
  const Result streamed = run_quern(run({"hi", "-n", "40"}));
  EXPECT_EQ(streamed.out, reply["text"].get<std::string>() + "\n");
  EXPECT_THAT(streamed.err, AllOf(HasSubstr("cut at -n 40"), HasSubstr("40 generated")));
}

TEST_F(Cli, RepeatsARunFromItsReportedSeed) {
  const Words arguments = {"run", model(), "hi", "-n", "30", "--temp", "2"};
  const json first = json_of(arguments);
  EXPECT_EQ(json_of(arguments + Words{"--seed", first["seed"].dump()})["ids"], first["ids"]);
  EXPECT_NE(json_of(arguments)["ids"], first["ids"]);
}

TEST_F(Cli, TakesSamplingAndStopTokensFromTheCheckpoint) {
  const json greedy = json_of(run({"hi", "-n", "20", "--temp", "0"}))["ids"];
  put("generation_config.json", R"({"do_sample": true, "top_k": 1})");
  EXPECT_EQ(json_of(run({"hi", "-n", "20"}))["ids"], greedy);
  EXPECT_NE(json_of(run({"hi", "-n", "20", "--top-k", "0"}))["ids"], greedy);
  put("generation_config.json", json{{"eos_token_id", greedy[0]}}.dump());
  const json stopped = json_of(run({"hi", "--temp", "0"}));
  EXPECT_EQ(stopped["finish_reason"], "stop");
  EXPECT_EQ(stopped["text"], "");
}

TEST_F(Cli, JoinsPipedInputToThePrompt) {
  const auto ids = [&](const Words& arguments, const std::string& input) {
    return json_of(run(arguments + Words{"-n", "20"}), {.input = input})["ids"];
  };
  EXPECT_EQ(ids({}, "one\n\ntwo"), ids({"one\n\ntwo"}, ""));
  EXPECT_EQ(ids({"one"}, "two"), ids({"one\n\ntwo"}, ""));
  EXPECT_NE(ids({"one"}, "two"), ids({"one"}, ""));
}

TEST_F(Cli, EndsAtAStopStringOrAFullContextAndSaysSo) {
  const json whole = json_of(run({"hi", "--context", "60"}));
  EXPECT_EQ(whole["finish_reason"], "context_full");
  EXPECT_EQ(whole["ids"].size(), 60 - std::strlen("user:hi;"));
  EXPECT_THAT(run_quern(run({"hi", "--context", "60"})).err, HasSubstr("60 tokens is full"));

  const std::string text = whole["text"];
  const std::string stop = text.substr(text.find_first_of("abcdefghijklm", 10), 1);
  const json cut = json_of(run({"hi", "--stop", stop, "--stop", "[never,ever]"}));
  EXPECT_EQ(cut["text"], text.substr(0, text.find(stop)));
  EXPECT_EQ(cut["finish_reason"], "stop");
}

TEST_F(Cli, KeepsReasoningOffStandardOutput) {
  put("chat_template.jinja", std::string(kTemplate) + "<think>");
  const json reply = json_of(run({"hi", "-n", "20"}));
  EXPECT_EQ(reply["text"], "");
  ASSERT_NE(reply["reasoning"], "");
  const Result streamed = run_quern(run({"hi", "-n", "20"}));
  EXPECT_EQ(streamed.out, "");
  EXPECT_THAT(streamed.err, StartsWith(reply["reasoning"].get<std::string>()));
}

TEST_F(Cli, ContinuesThePromptWhenThereIsNoTemplate) {
  const json raw = json_of(run({"hi", "-n", "9", "--raw"}));
  fs::remove(model() + "/chat_template.jinja");
  EXPECT_EQ(json_of(run({"hi", "-n", "9"}))["ids"], raw["ids"]);
  expect_refusal(run({"hi", "--system", "x"}), 1, "no chat template");
}

TEST_F(Cli, StopsQuietlyWhenItsReaderHasGone) {
  const Result result = run_quern(run({"hi"}), {.output_closed = true});
  EXPECT_EQ(result.code, 1);
  EXPECT_EQ(result.err, "");
}

TEST_F(Cli, WritesLogitsThatGiveItsPerplexity) {
  const std::vector<int> ids = {5, 9, 2, 70, 11};
  const json result = json_of(
      {"score", kGptOss, "--ids", "5,9,2,70,11", "--chunk", "2", "--logits", path("l.npy")});
  const std::string file = read_file(path("l.npy"));
  EXPECT_THAT(file.substr(0, 128), AllOf(StartsWith("\x93NUMPY"), HasSubstr("'shape': (5, 83)")));
  std::vector<float> logits(ids.size() * kVocabulary);
  ASSERT_EQ(file.size(), 128 + sizeof(float) * logits.size());
  std::memcpy(logits.data(), &file[128], file.size() - 128);
  double surprise = 0;
  for (int row = 0; row < 4; ++row) {
    double sum = 0;
    for (int token = 0; token < kVocabulary; ++token)
      sum += std::exp(logits[row * kVocabulary + token]);
    surprise += std::log(sum) - logits[row * kVocabulary + ids[row + 1]];
  }
  EXPECT_NEAR(std::log(result["perplexity"].get<double>()), surprise / 4, 1e-5);
  EXPECT_EQ(run_quern({"score", model(), "--text", "abc"}).out,
            run_quern({"score", model(), "--ids", "0,2,3,4"}).out);
}

TEST_F(Cli, InspectsAndVerifies) {
  const json inspected = json_of({"inspect", kGptOss, "--context", "100"});
  EXPECT_EQ(inspected["family"], "gpt_oss");
  EXPECT_EQ(inspected["context"], 100);
  EXPECT_TRUE(inspected["encodings"].contains("MXFP4"));
  EXPECT_THAT(run_quern({"inspect", kLlama}).out, HasSubstr("512 tokens"));

  EXPECT_EQ(json_of({"verify", kGptOss})["passed"], true);
  const Result strict = run_quern({"verify", kGptOss, "--device", "cpu", "--tolerance", "0"});
  EXPECT_EQ(strict.code, 1);
  EXPECT_THAT(strict.err, HasSubstr("cpu departs from the reference at op"));
}

TEST_F(Cli, BenchesEachCombinationWithoutATokenizer) {
  const Words bench = {"bench", kGptOss, "--gen", "4", "--runs", "2"};
  std::vector<std::pair<int, int>> loads;
  for (const json& line : json_lines(
           bench + Words{"--prompt", "70", "--streams", "1,3", "--depth", "0,65", "--profile"})) {
    loads.emplace_back(line["streams"], line["depth"]);
    for (const char* key : {"prefill_tok_s", "decode_tok_s", "peak_bytes", "bandwidth_share"}) {
      EXPECT_GT(line.at(key).get<double>(), 0) << key;
    }
    EXPECT_GT(line.at("decode_kernels").size(), 3);
  }
  using P = std::pair<int, int>;
  EXPECT_THAT(loads, ElementsAre(P{1, 0}, P{3, 0}, P{1, 65}, P{3, 65}));
  EXPECT_TRUE(json_of(bench + Words{"--prompt", "0"}).at("prefill_tok_s").is_null());
}

TEST_F(Cli, ListsRunsAndRemovesACachedModelOffline) {
  const fs::path repository = path("hub/models--owner--tiny");
  const std::string commit(40, 'a');
  fs::create_directories(repository / "snapshots");
  fs::copy(model(), repository / "snapshots" / commit);
  put("../hub/models--owner--tiny/refs/main", commit);
  const Launch offline{.environment = {"HF_HUB_CACHE=" + path("hub"), "HF_HUB_OFFLINE=1"}};

  EXPECT_EQ(json_of({"list"}, offline)["name"], "owner/tiny");
  EXPECT_EQ(json_of({"run", "owner/tiny", "hi", "-n", "3"}, offline)["generated_tokens"], 3);
  EXPECT_EQ(run_quern({"pull", "owner/other"}, offline).code, 1);
  EXPECT_EQ(run_quern({"rm", "owner/tiny"}, offline).code, 0);
  EXPECT_EQ(run_quern({"list"}, offline).out, "");
  EXPECT_EQ(run_quern({"rm", "owner/tiny"}, offline).code, 1);
}

TEST_F(Cli, ShowsControlCharactersOnATerminalAndPassesThemToAPipe) {
  const Words arguments = run({"hi", "-n", "400", "--temp", "100"});
  ASSERT_THAT(run_quern(arguments).out, AllOf(HasSubstr("\x1b"), HasSubstr("\x07")));
  Terminal terminal(arguments);
  EXPECT_THAT(terminal.read_until("400 generated"),
              AllOf(HasSubstr("␛"), Not(HasSubstr("\x1b")), Not(HasSubstr("\x07"))));
  EXPECT_EQ(terminal.finish(), 0);
}

// The tiny model has no stop token, and would take many minutes to fill this context.
const Words kEndless = {"--context", "200000"};

TEST_F(Cli, EndsOneAnswerOnCtrlC) {
  Terminal terminal(run(kEndless + Words{"hi"}));
  terminal.read_until("trained for");
  terminal.read_until("Q");
  terminal.type("\x03");
  terminal.read_until(" generated");
  EXPECT_EQ(terminal.finish(), 128 + SIGINT);
}

TEST_F(Cli, ChatsOnAfterCtrlCAndLeavesOnCtrlD) {
  Terminal terminal(run(kEndless));
  terminal.await_prompt();
  terminal.type("hi\r");
  terminal.read_until("Q");
  terminal.type("\x03");
  terminal.read_until("[8 prompt tokens");
  terminal.await_prompt();
  terminal.type("a draft");
  terminal.await_prompt("a draft");
  terminal.type("\x03");
  terminal.await_prompt();
  terminal.type("\x04");
  EXPECT_EQ(terminal.finish(), 0);
}

TEST_F(Cli, EditsRecallsAndRemembersInAChat) {
  Terminal terminal(run({"-n", "1", "--context", "50", "--json"}));
  const auto say = [&](const std::string& keys) {
    terminal.await_prompt();
    terminal.type(keys + "\r");
    terminal.read_until("{");
    const json reply = json::parse("{" + terminal.read_until("\n"));
    return std::pair<int, int>(reply["prompt_tokens"], reply["cached_tokens"]);
  };
  EXPECT_EQ(say("hxx\x7f\x7fé"), std::pair(8, 0));  // user:hé;
  EXPECT_EQ(say("\x1b[A"), std::pair(28, 8));       // then assistant:?;user:hé;
  terminal.await_prompt();
  terminal.type("this is more than fits\r");
  terminal.read_until("but the context holds 50");
  EXPECT_EQ(say("ok"), std::pair(48, 28));
  terminal.await_prompt();
  terminal.type("/clear\r");
  terminal.await_prompt();
  terminal.type("a\\\r");
  terminal.await_prompt(". ");
  terminal.type("b\r");
  terminal.read_until(R"("prompt_tokens": 9,)");
}

TEST(TrainedModel, AnswersByItsHubName) {
  if (const Result fetched = run_quern({"inspect", kSmolLm}); fetched.code != 0) {
    GTEST_SKIP() << fetched.err;
  }
  const json reply = json_of({"run", kSmolLm, "What is the capital of France?", "--temp", "0"});
  EXPECT_THAT(reply["text"].get<std::string>(), HasSubstr("Paris"));
  EXPECT_EQ(reply["finish_reason"], "stop");
  const auto perplexity = [](const std::string& text) {
    return json_of({"score", kSmolLm, "--text", text})["perplexity"].get<double>();
  };
  EXPECT_LT(10 * perplexity("The capital of France is Paris."),
            perplexity("of Paris The is. France capital"));
}

}  // namespace
}  // namespace quern::testing
