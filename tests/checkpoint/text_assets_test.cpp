#include <gmock/gmock.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/samples.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(TextAssets, ComeFromAFolderWithoutWeights) {
  const TemporaryFolder folder;
  const fs::path tokenizer = folder.write("tokenizer.json", "{}");
  folder.write("special_tokens_map.json", R"({"bos_token": "<s>"})");
  folder.write("tokenizer_config.json", R"({"eos_token": {"content": "</s>"}, "bos_token": null,
      "added_tokens_decoder": {"1": {"content": "<s>"}, "9": {"content": "</s>"}}})");
  folder.write("config.json", R"({"eos_token_id": 4})");
  folder.write("generation_config.json", R"({"eos_token_id": [5, 0, 5], "temperature": 0.5,
      "top_k": 20, "top_p": 0.75, "repetition_penalty": 1.25})");
  const TextAssets assets = open_text_assets(folder.path());
  EXPECT_EQ(std::get<TokenizerFile>(assets.vocabulary).path, tokenizer);
  EXPECT_EQ(assets.bos_token, "<s>");
  EXPECT_EQ(assets.eos_token, "</s>");
  EXPECT_THAT(assets.stop_tokens, ElementsAre(5, 0, 4, 9));
  EXPECT_EQ(assets.sampling.temperature, 0.5F);
  EXPECT_EQ(assets.sampling.top_k, 20);
  EXPECT_EQ(assets.sampling.top_p, 0.75F);
  EXPECT_EQ(assets.sampling.min_p, std::nullopt);
  EXPECT_EQ(assets.sampling.repetition_penalty, 1.25F);

  folder.write("generation_config.json", R"({"do_sample": false, "temperature": 0.5})");
  EXPECT_EQ(open_text_assets(tokenizer).sampling.temperature, 0.0F);
  folder.write("generation_config.json", R"({"eos_token_id": 2})");
  EXPECT_EQ(open_text_assets(tokenizer).sampling.temperature, 0.0F);
  folder.write("generation_config.json", R"({"do_sample": true})");
  EXPECT_EQ(open_text_assets(tokenizer).sampling.temperature, std::nullopt);
}

TEST(TextAssets, FindTheTemplateInEachOfItsPlaces) {
  const TemporaryFolder folder;
  const auto template_after = [&](const char* name, const char* content) {
    folder.write(name, content);
    return open_text_assets(folder.path()).chat_template;
  };
  EXPECT_EQ(template_after("config.json", "{}"), "");
  EXPECT_EQ(template_after("chat_template.json", R"({"chat_template": "a"})"), "a");
  EXPECT_EQ(template_after("tokenizer_config.json", R"({"chat_template": "b"})"), "b");
  EXPECT_EQ(template_after("tokenizer_config.json", R"({"chat_template": [
      {"name": "tool_use", "template": "x"}, {"name": "default", "template": "c"}]})"),
            "c");
  EXPECT_EQ(template_after("chat_template.jinja", "d\n"), "d\n");
}

TEST(TextAssets, OfOriginalAndMetalComeFromTheFolderAbove) {
  const TemporaryFolder folder;
  const fs::path model = copy_fixture(folder, "gpt-oss");
  const fs::path tokenizer = folder.write("gpt-oss/tokenizer.json", "{}");
  folder.write("gpt-oss/chat_template.jinja", "harmony");
  for (const char* path : {"original", "original/", "original/.", "original/model.safetensors"}) {
    EXPECT_EQ(std::get<TokenizerFile>(open_text_assets(model / path).vocabulary).path, tokenizer);
  }
  EXPECT_EQ(open_text_assets(model / "metal/model.bin").chat_template, "harmony");
  fs::rename(model / "original", model / "other");
  EXPECT_EQ(open_text_assets(model / "other").chat_template, "");
}

TEST(TextAssets, OfMetalHoldItsOwnVocabulary) {
  const TextAssets assets = open_text_assets(kModels / "gpt-oss/metal");
  const auto& vocabulary = std::get<RankedVocabulary>(assets.vocabulary);
  EXPECT_EQ(vocabulary.pattern, "\\d+");
  ASSERT_EQ(vocabulary.tokens.size(), 67U);
  EXPECT_EQ(vocabulary.tokens[66], "66");
  ASSERT_EQ(vocabulary.special_tokens.size(), 16U);
  EXPECT_EQ(vocabulary.special_tokens[8], "<|start|>");
  EXPECT_EQ(vocabulary.special_tokens[10], "<|message|>");  // unnamed in the file
  EXPECT_EQ(vocabulary.special_tokens[11], "");
  EXPECT_THAT(assets.stop_tokens, ElementsAre(67 + 1, 67 + 4, 67 + 14));
}

GgufSample vocabulary_only() {
  return GgufSample()
      .text("general.architecture", "unheard-of")
      .text("tokenizer.ggml.model", "gpt2")
      .texts("tokenizer.ggml.tokens", {"a", "<s>", "</s>", "<turn>", "<|im_end|>"});
}

TEST(TextAssets, ComeFromAGgufOfAnyArchitectureWithoutWeights) {
  const TemporaryFolder folder;
  const GgufSample sample = vocabulary_only()
                                .text("tokenizer.ggml.pre", "qwen2")
                                .texts("tokenizer.ggml.merges", {"a a"})
                                .number("tokenizer.ggml.bos_token_id", 1)
                                .number("tokenizer.ggml.eos_token_id", 2)
                                .number("tokenizer.ggml.eot_token_id", 3)
                                .number("tokenizer.ggml.unknown_token_id", -1)
                                .raw("tokenizer.ggml.add_bos_token", 7, "\1")
                                .text("tokenizer.chat_template", "t")
                                .real("general.sampling.temp", 0.5F);
  const TextAssets assets = open_text_assets(folder.write("vocabulary.gguf", sample.bytes()));
  const auto& vocabulary = std::get<GgufVocabulary>(assets.vocabulary);
  EXPECT_EQ(vocabulary.model, "gpt2");
  EXPECT_EQ(vocabulary.pre, "qwen2");
  EXPECT_THAT(vocabulary.merges, ElementsAre("a a"));
  EXPECT_EQ(vocabulary.unknown, std::nullopt);
  EXPECT_EQ(vocabulary.add_bos, true);
  EXPECT_EQ(vocabulary.add_eos, std::nullopt);
  EXPECT_EQ(assets.bos_token, "<s>");
  EXPECT_EQ(assets.eos_token, "</s>");
  EXPECT_THAT(assets.stop_tokens, ElementsAre(2, 3, 4));
  EXPECT_EQ(assets.chat_template, "t");
  EXPECT_EQ(assets.sampling.temperature, 0.5F);
}

TEST(TextAssets, MayHaveNoVocabulary) {
  for (const char* path : {"llama", "gpt-oss-gguf"}) {
    EXPECT_TRUE(
        std::holds_alternative<std::monostate>(open_text_assets(kModels / path).vocabulary));
  }
}

TEST(TextAssets, AreRefusedWhenDamaged) {
  const auto refusal = [](const char* name, const std::string& content) {
    const TemporaryFolder folder;
    folder.write(name, content);
    return error_of([&] { open_text_assets(folder.path()); });
  };
  const std::string one_score = bytes_of<uint32_t>(6) + bytes_of<uint64_t>(1) + bytes_of(0.0F);
  EXPECT_THAT(refusal("tokenizer.json", "version https://git-lfs"), HasSubstr("Git LFS"));
  EXPECT_THAT(
      refusal("a.gguf", vocabulary_only().raw("tokenizer.ggml.scores", 9, one_score).bytes()),
      HasSubstr("5 tokens but 1 token scores"));
  EXPECT_THAT(refusal("a.gguf", vocabulary_only().texts("tokenizer.ggml.scores", {"1"}).bytes()),
              HasSubstr("not an array of floats"));
}

}  // namespace
}  // namespace quern::testing
