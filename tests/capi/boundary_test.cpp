#include <array>
#include <cmath>
#include <fstream>
#include <set>
#include <thread>

#include "capi/common.h"

namespace quern::testing {
namespace {

using ::testing::HasSubstr;

// A field that a later release put in padding would be read from what old programs left there.
template <typename... Structs>
constexpr bool kHaveNoPadding = (std::has_unique_object_representations_v<Structs> && ...);
static_assert(
    kHaveNoPadding<quern_model_options, quern_model_info, quern_tokenizer_info, quern_media,
                   quern_context_options, quern_context_info, quern_message, quern_generate_options,
                   quern_input, quern_embed_options, quern_rerank_options, quern_transcribe_options,
                   quern_draw_options, quern_event, quern_result>);

template <typename Struct>
struct Later {
  Struct known{.size = sizeof(Later)};
  int64_t added = 0;
};

int64_t locked_kilobytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmLck:";) {
  }
  int64_t count = 0;
  status >> count;
  return count;
}

TEST(Boundary, TakesStructsOfEarlierAndLaterReleases) {
  const Model model = on_cpu(kGemma);
  const auto capacity_with = [&](const quern_context_options* options) {
    quern_context* context = nullptr;
    check(quern_context_create(model.get(), options, &context));
    return Context(context).info().capacity;
  };
  const quern_context_options earlier{.size = sizeof(size_t), .capacity = 9};
  EXPECT_EQ(capacity_with(&earlier), 512);
  Later<quern_context_options> later;
  later.known.capacity = 9;
  EXPECT_EQ(capacity_with(&later.known), 9);
  later.added = 1;
  EXPECT_THAT([&] { capacity_with(&later.known); }, fails(QUERN_UNSUPPORTED, "update quern"));
  const quern_context_options unsized{};
  EXPECT_THAT([&] { capacity_with(&unsized); }, fails(QUERN_INVALID_ARGUMENT, "sizeof"));
}

TEST(Boundary, FillsStructsOfEarlierAndLaterReleases) {
  const Model model = on_cpu(kGemma);
  quern_model_info earlier{.size = offsetof(quern_model_info, device), .context = -1};
  check(quern_model_describe(model.get(), &earlier));
  EXPECT_THAT(earlier.family, HasSubstr("gemma4"));
  EXPECT_EQ(earlier.context, -1);
  Later<quern_model_info> later{.added = 7};
  check(quern_model_describe(model.get(), &later.known));
  EXPECT_EQ(later.known.abilities, QUERN_GENERATES | QUERN_CHATS | QUERN_SEES | QUERN_HEARS);
  EXPECT_EQ(std::tuple(later.known.context, later.known.vocabulary, later.added),
            std::tuple(512, 83, 0));
}

TEST(Boundary, StepsThroughAListByTheCallersSize) {
  const Model model = on_cpu(kEncoder);
  std::array<Later<quern_input>, 2> inputs;
  for (auto& input : inputs) input.known.text = str("a b");
  quern_job* started = nullptr;
  check(quern_embed(model.get(), &inputs[0].known, 2, nullptr, &started));
  const Job job(started);
  const quern_result made = job.result();
  ASSERT_EQ(made.rows, 2);
  EXPECT_EQ(made.values[0], made.values[made.columns]);
}

TEST(Boundary, RefusesNullAndKeepsEachThreadsMessage) {
  quern_job* job = nullptr;
  EXPECT_EQ(quern_generate(nullptr, str("a"), nullptr, &job), QUERN_INVALID_ARGUMENT);
  std::thread([] {
    EXPECT_STREQ(quern_last_error(), "");
    EXPECT_EQ(quern_context_process(nullptr), QUERN_INVALID_ARGUMENT);
  }).join();
  EXPECT_STREQ(quern_last_error(), "model is NULL");
  EXPECT_EQ(quern_model_open(kGemma, nullptr, nullptr), QUERN_INVALID_ARGUMENT);
  EXPECT_EQ(quern_generate(on_cpu(kGemma).get(), {nullptr, 1}, nullptr, &job),
            QUERN_INVALID_ARGUMENT);
  EXPECT_EQ(job, nullptr);
  quern_job_release(nullptr);
}

TEST(Boundary, SaysWhyAModelDoesNotOpen) {
  const auto open = [](const char* name, quern_model_options options) {
    return [=] { const Model model(name, options); };
  };
  EXPECT_THAT(open("/no/such/model", {}), fails(QUERN_IO_ERROR, "/no/such/model"));
  EXPECT_THAT(open(kGemma, {.device = "tpu"}), fails(QUERN_INVALID_ARGUMENT, "tpu"));
  EXPECT_THAT(open(kGemma, {.quantize = "q3"}), fails(QUERN_INVALID_ARGUMENT, "q8, q4"));
  EXPECT_THAT(open(kGemma, {.flags = 64}), fails(QUERN_UNSUPPORTED, "0x40"));
  EXPECT_THAT(open(kGemma, {.device = "cpu", .memory = 1000}),
              fails(QUERN_OUT_OF_MEMORY, "1.0 kB"));
  EXPECT_THAT(open(kGemma, {.progress = [](void*, const char*, int64_t, int64_t) { return 1; }}),
              fails(QUERN_CANCELLED, "cancelled"));
  EXPECT_THAT(
      open(kGemma, {.progress = [](void*, const char*, int64_t, int64_t) -> int { throw 1; }}),
      fails(QUERN_INTERNAL_ERROR, "unknown type"));
}

TEST(Boundary, LocksWeightsWhenAsked) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizers make mlock do nothing";
#endif
  const Model unlocked = on_cpu(kGemma);
  EXPECT_EQ(locked_kilobytes(), 0);
  const Model locked(kGemma, {.device = "cpu", .flags = QUERN_LOCK_WEIGHTS});
  EXPECT_GT(locked_kilobytes(), 0);
}

TEST(Sampler, RefusesBadSettings) {
  const Sampler sampler;
  EXPECT_THAT([&] { sampler.set(QUERN_TOP_P, 2); }, fails(QUERN_INVALID_ARGUMENT, "top-p"));
  EXPECT_THAT([&] { sampler.set(QUERN_TOP_K, 1.5); }, fails(QUERN_INVALID_ARGUMENT, "top-k"));
  EXPECT_THAT([&] { sampler.set(QUERN_TEMPERATURE, NAN); },
              fails(QUERN_INVALID_ARGUMENT, "temperature"));
  EXPECT_THAT([&] { sampler.set(99, 1); }, fails(QUERN_UNSUPPORTED, "99"));
}

TEST(Tokenizer, HasHarmonysTenTokensAndOutlivesItsModel) {
  const Tokenizer tokenizer = on_cpu("tests/fixtures/models/gpt-oss/metal/model.bin").tokenizer();
  const quern_tokenizer_info info = tokenizer.info();
  EXPECT_EQ(info.text_tokens + info.special_tokens + info.unused_tokens, info.tokens);
  std::set<quern_token> found;
  for (const std::string kind : {"return", "start", "message", "end", "refusal", "constrain",
                                 "channel", "call", "untrusted", "end_untrusted"}) {
    const std::string spelling = "<|" + kind + "|>";
    const std::vector ids{tokenizer.find(spelling)};
    EXPECT_GE(ids[0], info.text_tokens);
    EXPECT_EQ(tokenizer.encode(spelling, QUERN_PARSE_SPECIAL), ids);
    EXPECT_EQ(tokenizer.decode(ids), spelling);
    found.insert(ids[0]);
  }
  EXPECT_EQ(found.size(), 10);
  EXPECT_THAT([&] { tokenizer.find("<|other|>"); }, fails(QUERN_UNSUPPORTED, "<|other|>"));
  EXPECT_THAT([&] { tokenizer.decode(std::vector{-1}); }, fails(QUERN_BAD_INPUT, "-1"));
}

TEST(Tokenizer, AddsAndParsesSpecialTokensOnlyWhenAskedAndKeepsToItsRoom) {
  const Tokenizer tokenizer = on_cpu(kEncoder).tokenizer();
  const std::vector<quern_token> plain = tokenizer.encode("a b c");
  EXPECT_EQ(tokenizer.decode(plain), "a b c");
  EXPECT_EQ(tokenizer.encode("a b c", QUERN_ADD_SPECIAL).front(), tokenizer.find("<bos>"));
  EXPECT_THAT(tokenizer.encode("<bos>"),
              ::testing::Not(::testing::Contains(tokenizer.find("<bos>"))));

  std::array<quern_token, 2> room{-1, -1};
  size_t count = 0;
  check(quern_tokenizer_encode(tokenizer.get(), str("a b c"), 0, room.data(), 1, &count));
  EXPECT_EQ(count, plain.size());
  EXPECT_THAT(room, ::testing::ElementsAre(plain[0], -1));
}

}  // namespace
}  // namespace quern::testing
