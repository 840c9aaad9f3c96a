// Files as editors and shells save them give the clean file's result; what is written is whole.
#include <gmock/gmock.h>

#include <filesystem>

#include "cli/checks.h"
#include "support/files.h"
#include "support/texts.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

const fs::path kGemma = "tests/fixtures/models/gemma4-e";

std::string with_crlf(const std::string& text) {
  std::string result;
  for (const char c : text) result += c == '\n' ? "\r\n" : std::string(1, c);
  return result;
}

std::u16string widened(const std::string& text) {
  return fs::path(std::u8string(text.begin(), text.end())).u16string();
}

using Saving = std::string (*)(const std::string&);

const Saving kSavings[] = {
    [](const std::string& text) { return "\xEF\xBB\xBF" + with_crlf(text); },
    [](const std::string& text) { return utf16(widened(with_crlf(text))); },
    [](const std::string& text) { return utf16(widened(text), true); },
    [](const std::string& text) { return text.substr(0, text.size() - text.ends_with('\n')); }};

class OrdinaryFiles : public ::testing::TestWithParam<Saving> {
 protected:
  std::string save(const fs::path& name, const std::string& text) const {
    return folder_.write("mes modèles" / name, GetParam()(text));
  }

  /// A copy of a model with each of its text files saved again.
  std::string save_model(const fs::path& model) const {
    const fs::path copy = folder_.path() / "mes modèles";
    fs::copy(model, copy, fs::copy_options::recursive);
    for (const fs::path file : fs::recursive_directory_iterator(model)) {
      if (is_directory(file) || file.extension() == ".safetensors") continue;
      save(file.lexically_relative(model), read_file(file));
    }
    return copy;
  }

  static nlohmann::json answer(const std::string& model, const Words& more,
                               const std::string& input = "") {
    nlohmann::json reply = json_of(
        Words{"run", model, "--device", "cpu", "--seed", "1", "-n", "12"} + more, {.input = input});
    return {reply.at("prompt_tokens"), reply.at("ids")};
  }

  TemporaryFolder folder_;
};

TEST_P(OrdinaryFiles, OfALanguageModel) {
  const Words question{"café", "--image", "tests/fixtures/models/gemma4-media/tall.png"};
  EXPECT_EQ(answer(save_model(kGemma), question), answer(kGemma, question));
}

TEST_P(OrdinaryFiles, OfAShardedModel) {
  const auto score = [](const std::string& model) {
    return json_of({"score", model, "--device", "cpu", "--ids", "1,2,3"}).at("perplexity");
  };
  fs::create_directories(folder_.path() / "mes modèles");
  const fs::path model = "tests/fixtures/models/gpt-oss";
  const fs::path copy = folder_.path() / "mes modèles";
  fs::copy(model, copy);
  for (const char* name : {"config.json", "model.safetensors.index.json"}) {
    save(name, read_file(model / name));
  }
  EXPECT_EQ(score(copy), score(model));
}

TEST_P(OrdinaryFiles, OfAnEmbedder) {
  const auto embed = [](const std::string& model) {
    const Result result = run_quern({"embed", model, "--device", "cpu", "café"});
    EXPECT_EQ(result.code, 0) << result.err;
    return result.out;
  };
  const fs::path model = "tests/fixtures/encoders/gemma1";
  EXPECT_EQ(embed(save_model(model)), embed(model));
}

TEST_P(OrdinaryFiles, OfAListOfTokens) {
  const fs::path list = save("vocab.txt", "a\n[UNK]\n[CLS]\n[SEP]\n##b\n");
  EXPECT_EQ(run_quern({"tokenize", list.parent_path(), "ab"}).out, "[2, 0, 4, 3]\n");
}

TEST_P(OrdinaryFiles, OfPrompts) {
  EXPECT_EQ(answer(kGemma, {"--raw"}, GetParam()("café\n\n😀\n")),
            answer(kGemma, {"--raw", "café\n\n😀"}));
}

TEST_P(OrdinaryFiles, OfSchemasAndTools) {
  const std::string schema = "{\n\"enum\": [1789]\n}\n";
  EXPECT_EQ(answer(kGemma, {"a", "--schema", save("schema.json", schema)}),
            answer(kGemma, {"a", "--schema", schema}));
  const std::string tools = "[\n{\"name\": \"f\", \"description\": \"café\"}\n]\n";
  EXPECT_EQ(answer(kGemma, {"a", "--tools", save("tools.json", tools)}),
            answer(kGemma, {"a", "--tools", folder_.write("clean.json", tools)}));
}

INSTANTIATE_TEST_SUITE_P(Saved, OrdinaryFiles, ::testing::ValuesIn(kSavings));

TEST(AmbiguousPrompts, AreRefusedWithTheirCause) {
  expect_refusal({"run", kGemma}, 1, "line 2 of standard input is not valid UTF-8 at its byte 4",
                 {.input = "a\ncaf\xE9"});
  expect_refusal({"run", kGemma}, 1, "UTF-16 without a byte-order mark",
                 {.input = utf16(u"hi").substr(2)});
}

TEST(ExactBytes, AreWhatTokenizeAndScoreRead) {
  const TemporaryFolder folder;
  const std::string text =
      "\xEF\xBB\xBF"
      "a\r\nb\n";
  const std::string file = folder.write("text", text);
  const std::string vocabulary = "tests/fixtures/tokenizers/gpt-2.gguf";
  const std::string ids = run_quern({"tokenize", vocabulary, "--file", file}).out;
  EXPECT_EQ(ids, run_quern({"tokenize", vocabulary, text}).out);
  EXPECT_NE(ids, run_quern({"tokenize", vocabulary, "a\nb"}).out);
  const auto score = [](const Words& input) {
    return json_of(Words{"score", kGemma, "--device", "cpu"} + input).at("perplexity");
  };
  EXPECT_EQ(score({"--file", file}), score({"--text", text}));
  EXPECT_NE(score({"--file", file}), score({"--text", "a\nb"}));
}

TEST(OutputFiles, AreWholeOrAbsentWhenTheDiskFills) {
  const Words commands[] = {
      {"score", kGemma, "--device", "cpu", "--ids", "1,2,3,4", "--logits"},
      {"embed", "tests/fixtures/encoders/bert", "--device", "cpu", "a", "b", "c", "d", "--out"},
      {"inspect", "tests/fixtures/models/gemma4-media/clip.wav", "--dump"},
      {"image", "tests/fixtures/pictures/z-image", "a", "--device", "cpu", "--size", "32x32",
       "--steps", "1", "-o"}};
  for (const Words& command : commands) {
    SCOPED_TRACE(command[0]);
    const TemporaryFolder folder;
    const fs::path file = folder.path() / (command[0] == "image" ? "é é.png" : "é é.npy");
    const auto write_to_a_full_disk = [&] {
      const Result result = run_quern(command + Words{file}, {.caps = {.file_bytes = 600}});
      EXPECT_EQ(result.code, 1);
      EXPECT_THAT(result.err, HasSubstr("cannot write " + file.string()));
    };
    write_to_a_full_disk();
    EXPECT_TRUE(fs::is_empty(folder.path()));

    constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
    fs::permissions(folder.write(file, "earlier"), kPrivate);
    write_to_a_full_disk();
    EXPECT_EQ(read_file(file), "earlier");
    EXPECT_EQ(run_quern(command + Words{file}).code, 0);
    EXPECT_GT(fs::file_size(file), 600);
    EXPECT_EQ(fs::status(file).permissions(), kPrivate);
    EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
  }
}

}  // namespace
}  // namespace quern::testing
