#include "engine/prompter.h"

#include <gmock/gmock.h>

#include "engine/reply.h"
#include "support/files.h"

namespace quern::testing {
namespace {

using ::testing::ElementsAre;

// Its tokenizer adds no BOS.
Prompter prompter_of(const std::string& model_type) {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"model_type": ")" + model_type + "\"}");
  folder.write("generation_config.json", R"({"suppress_tokens": [3]})");
  folder.write("chat_template.jinja", "{{ bos_token }}{{ messages[0].content }}");
  folder.write("tokenizer.json", R"({"model": {"type": "BPE", "merges": [],
      "vocab": {"a": 0, "b": 1, "<bos>": 2, "c": 3}},
      "added_tokens": [{"id": 2, "content": "<bos>", "special": true}]})");
  return Prompter(folder.path());
}

TEST(Prompter, StartsGemma4WithExactlyOneBos) {
  Prompter gemma = prompter_of("gemma4_unified");
  for (const char* text : {"ab", "<bos>ab", "<bos><bos>ab"}) {
    EXPECT_THAT(gemma.raw(text).tokens, ElementsAre(2, 0, 1)) << text;
  }
  EXPECT_THAT(gemma.chat({{{"user", "ab"}}}).tokens, ElementsAre(2, 0, 1));
  EXPECT_THAT(prompter_of("llama").raw("ab").tokens, ElementsAre(0, 1));
}

TEST(Prompter, HandsSuppressedTokensToTheRequest) {
  Prompter gemma = prompter_of("gemma4");
  EXPECT_THAT(request_for(gemma.raw("a"), {}).suppress_tokens, ElementsAre(3));
  EXPECT_THAT(request_for(gemma.chat({{{"user", "a"}}}), {}).suppress_tokens, ElementsAre(3));
}

}  // namespace
}  // namespace quern::testing
