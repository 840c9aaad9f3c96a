// Media in prompts, steps, caches and memory plans, on the tiny Gemma 4 models.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "engine/doubles.h"
#include "engine/prompter.h"
#include "engine/score.h"
#include "engine/transcribe.h"
#include "engine/verify.h"
#include "support/decoded_sound.h"
#include "support/errors.h"
#include "support/sounds.h"

namespace quern::testing {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const std::filesystem::path kModels = "tests/fixtures/models";
constexpr const char* kCausal = "gemma4-e";
constexpr const char* kWithBlocks = "gemma4-unified";
constexpr int kBudget = 70;

Network network_of(Checkpoint checkpoint) {
  // A window as long as the context, so that the cache can be rewound to anywhere.
  Config text = checkpoint.config.section("text_config");
  text.set("sliding_window", 512);
  checkpoint.config.set("text_config", text);
  Network network = trace_network(checkpoint);
  network.towers = trace_towers(checkpoint, senses_of(checkpoint));
  network.towers.vision->picture_budget = kBudget;
  return network;
}

/// What a model's executors were given.
struct Record {
  int loads = 0;
  std::vector<Batch> decoder_steps;
};

class RecordingExecutor final : public ForwardingExecutor {
 public:
  RecordingExecutor(std::unique_ptr<Executor> inner, std::vector<Batch>& steps)
      : ForwardingExecutor(std::move(inner)), steps_(steps) {}

  void submit(int plan, const Batch& batch) override {
    steps_.push_back(batch);
    ForwardingExecutor::submit(plan, batch);
  }

 private:
  std::vector<Batch>& steps_;
};

class Media : public ::testing::Test {
 protected:
  explicit Media(const char* fixture = kWithBlocks)
      : checkpoint_(open_checkpoint(kModels / fixture)), prompter_(kModels / fixture) {}

  Model model(const Workload& workload = {}, int step_tokens = 512) {
    const auto wrap = [this](const Program& program, std::unique_ptr<Executor> inner) {
      ++record_.loads;
      if (program.graph.whole_sequences) return inner;
      return std::unique_ptr<Executor>(
          new RecordingExecutor(std::move(inner), record_.decoder_steps));
    };
    return {network_of(checkpoint_), disguised_backend({.step_tokens = step_tokens, .wrap = wrap}),
            workload};
  }

  MediaItem read(const std::string& file) const {
    return read_media(MediaSource(kModels / "gemma4-media" / file),
                      file.ends_with(".wav") ? Medium::audio : Medium::image, towers_,
                      {.most_tokens = 512});
  }

  Request ask(const std::string& text, const std::vector<MediaItem>& media) {
    const Prompt prompt = prompter_.chat({{user_message(text, media)}}, media);
    return {.prompt = prompt.tokens,
            .max_tokens = 8,
            .sampling = {.temperature = 0},
            .media = prompt.media};
  }

  // With each run of one token written once.
  std::string spelled(std::vector<TokenId> tokens) const {
    tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
    std::string text;
    for (const TokenId token : tokens) text += prompter_.tokenizer().bytes(token);
    return text;
  }

  Checkpoint checkpoint_;
  Towers towers_ = network_of(checkpoint_).towers;
  Prompter prompter_;
  Record record_;
};

using MediaPrompts = Media;

TEST_F(MediaPrompts, PutPicturesBeforeTheTextAndSoundAfterIt) {
  const Request request = ask("hi", {read("clip.wav"), read("wide.png"), read("tall.png")});
  EXPECT_EQ(spelled(request.prompt),
            "<bos><|turn>user\n<|image><|image|><image|><|image><|image|><image|>hi"
            "<|audio><|audio|><audio|><turn|>\n<|turn>model\n");
  ASSERT_EQ(request.media.size(), 3);
  EXPECT_THAT(request.media[1].excerpt->name, HasSubstr("tall.png"));
}

TEST_F(MediaPrompts, LeaveAUsersPlaceholdersAsText) {
  const Request request = ask("<|image|><|audio|><|image>", {read("wide.png")});
  ASSERT_EQ(request.media.size(), 1);
  EXPECT_EQ(std::ranges::count(request.prompt, towers_.vision->picture.placeholder),
            request.media[0].excerpt->tokens);
  EXPECT_EQ(std::ranges::count(request.prompt, towers_.vision->picture.open), 1);
  EXPECT_EQ(std::ranges::count(request.prompt, towers_.audio->clip.placeholder), 0);
}

TEST_F(MediaPrompts, MayBeRaw) {
  const std::vector media{read("clip.wav"), read("wide.png")};
  EXPECT_EQ(spelled(prompter_.raw("<bos>hi", media).tokens),
            "<bos><|image><|image|><image|>hi<|audio><|audio|><audio|>");
  EXPECT_EQ(spelled(prompter_.raw("<|audio|>a<|image|>b", media).tokens),
            "<bos><|audio><|audio|><audio|>a<|image><|image|><image|>b");
  EXPECT_THAT(error_of([&] { prompter_.raw("<|image|><|image|>", media); }),
              AllOf(HasSubstr("has 2 of <|image|>"), HasSubstr("comes with 1")));
}

TEST_F(MediaPrompts, MayComeWithTheirPlaceholdersWrittenOut) {
  const std::vector media{read("clip.wav"), read("wide.png"), read("tall.png")};
  const Request request = ask("hi", media);
  const Placements found = find_placements(request.prompt, media);
  ASSERT_EQ(found.size(), 3);
  EXPECT_TRUE(std::ranges::equal(found, request.media, [](const auto& one, const auto& other) {
    return one.position == other.position && one.excerpt == other.excerpt;
  }));

  std::vector<TokenId> short_run = request.prompt;
  short_run.erase(short_run.begin() + found[0].position);
  EXPECT_THAT(error_of([&] { find_placements(short_run, media); }),
              AllOf(HasSubstr("wide.png needs a run of 60"), HasSubstr("have 59")));
  EXPECT_THAT(error_of([&] { find_placements(request.prompt, std::span(media).first(2)); }),
              HasSubstr("more placeholders"));
}

TEST_F(MediaPrompts, KeepAllOfALongRecording) {
  const MediaSource recording("talk.wav", wav_of_bursts(70));
  const MediaItem item = read_media(recording, Medium::audio, towers_, {.most_tokens = 2000});
  Samples joined;
  for (const auto& clip : item.excerpts) {
    const Samples& samples = std::get<Samples>(clip->content);
    EXPECT_LE(samples.size(), kLongestClip);
    joined.insert(joined.end(), samples.begin(), samples.end());
  }
  EXPECT_TRUE(joined == decode_sound(recording));
  EXPECT_EQ(ask("", {item}).media.size(), item.excerpts.size());
  EXPECT_THAT(
      error_of([&] { read_media(recording, Medium::audio, towers_, {.most_tokens = 1000}); }),
      AllOf(HasSubstr("talk.wav needs"), HasSubstr("quern transcribe")));
}

using MediaSteps = Media;

TEST_F(MediaSteps, NeverSplitABlock) {
  std::vector<Request> requests{ask("a", {read("wide.png"), read("tall.png")}),
                                ask("b", {read("tall.png"), read("clip.wav")}),
                                ask("c", {read("wide.png")})};
  for (Request& request : requests) request.reuse_cache = false;
  Model roomy = model();
  Generator one_pass(roomy);
  const std::vector<Outcome> expected = run_all(one_pass, requests);

  record_ = {};
  Model tight = model({.streams = 3}, 8);
  EXPECT_EQ(tight.plan().step_tokens, kBudget + 2);
  Generator chunked(tight);
  const std::vector<Outcome> outcomes = run_all(chunked, requests);
  for (size_t index = 0; index < requests.size(); ++index) {
    EXPECT_EQ(outcomes[index].tokens, expected[index].tokens);
  }
  std::vector<int> blocks;
  for (const Batch& step : record_.decoder_steps) {
    for (const Supplied& rows : step.supplied) {
      if (rows.block) blocks.push_back(rows.count);
      EXPECT_THAT(std::span(step.tokens).subspan(rows.first_row, rows.count), Each(0));
    }
  }
  EXPECT_THAT(blocks, AllOf(::testing::SizeIs(4), Each(60)));
}

TEST_F(MediaSteps, RefuseABlockThatTheyWereNotPlannedFor) {
  towers_.vision->picture_budget = 140;
  Model tight = model({}, 8);
  Generator generator(tight);
  EXPECT_THAT(error_of([&] { generator.add(ask("a", {read("wide.png")})); }),
              HasSubstr("planned for 70"));
}

TEST_F(MediaSteps, ReuseTheCacheOfTheSameMediaOnly) {
  Model loaded = model();
  Generator generator(loaded);
  const auto run = [&](Request request) {
    request.logprobs = 2;
    const Outcome warm = run_all(generator, {request})[0];
    request.reuse_cache = false;
    EXPECT_EQ(warm.odds, run_all(generator, {request})[0].odds);
    return warm.cached_tokens;
  };
  const Request first = ask("a", {read("frame-0.png")});
  const Placement& picture = first.media[0];
  EXPECT_EQ(run(first), 0);
  EXPECT_EQ(run(ask("b", {read("frame-0.png")})), picture.end() + 1);

  Request other = ask("a", {read("frame-1.png")});
  ASSERT_EQ(other.prompt, first.prompt);
  ASSERT_LT(picture.position, kPageSize);
  EXPECT_EQ(run(other), 0);

  // The last token is computed again, which resumes inside the block.
  other.prompt.resize(picture.end());
  EXPECT_EQ(run(other), picture.end() - 1);

  other.media.clear();  // the same ids, now as plain tokens
  EXPECT_EQ(run(other), 0);
}

TEST_F(MediaSteps, DoNotScoreSoftTokens) {
  const Request request = ask("a", {read("wide.png"), read("clip.wav")});
  Model scoring = model({.scored_rows = 16});
  EXPECT_EQ(score(scoring, request.prompt, {}, {}, request.media).predicted,
            request.prompt.size() - 1 - 60 - 30);
}

class MediaTowers : public Media {
 protected:
  MediaTowers() : Media(kCausal) {}
};

TEST_F(MediaTowers, LoadWhenFirstNeeded) {
  Model loaded = model({}, 8);
  EXPECT_EQ(loaded.plan().step_tokens, 8);  // an E model has no blocks to hold
  Generator generator(loaded);
  std::vector<int> loads;
  for (const std::vector<MediaItem>& media : std::vector<std::vector<MediaItem>>{
           {}, {read("wide.png")}, {read("tall.png")}, {read("clip.wav")}}) {
    run_all(generator, {ask("a", media)});
    loads.push_back(record_.loads);
  }
  EXPECT_THAT(loads, ElementsAre(1, 2, 2, 3));
}

TEST_F(MediaTowers, CountInTheMemoryPlan) {
  const Model whole = model({.context = 64});
  Network decoder = whole.network();
  decoder.towers = {};
  const int64_t without =
      Model(decoder, disguised_backend({}), {.context = 64}).plan().footprint.total();
  const int64_t towers = whole.media_encoder().footprint().total();
  EXPECT_GT(towers, 0);
  EXPECT_EQ(whole.plan().footprint.total(), without + towers);
  EXPECT_THAT(error_of([&] { model({.context = 64, .memory = without + towers - 1}); }),
              HasSubstr("--memory allows"));
  EXPECT_EQ(record_.loads, 0);
}

TEST_F(MediaTowers, RefuseSoftTokensThatAreNotFinite) {
  Weight& gain = checkpoint_.tensors.at("model.audio_tower.layers.0.norm_out.weight");
  gain = float_weight(gain.name, 1, std::vector<float>(gain.columns, NAN));
  Model damaged = model();
  Generator generator(damaged);
  EXPECT_THAT(error_of([&] { generator.add(ask("a", {read("clip.wav")})); }),
              HasSubstr("clip.wav are not finite"));
  EXPECT_TRUE(generator.idle());
}

TEST_F(MediaTowers, RefuseAClipThatGivesNoToken) {
  const MediaSource click("click.wav", wav_of_bursts(0.01));
  EXPECT_THAT(error_of([&] { read_media(click, Medium::audio, towers_, {.most_tokens = 9}); }),
              HasSubstr("160 samples of sound, which is too short"));
}

// Leaves out every op of one kind.
template <typename Kind>
class SkippingExecutor final : public ForwardingExecutor {
 public:
  SkippingExecutor(const Program& program, std::unique_ptr<Executor> inner)
      : ForwardingExecutor(std::move(inner)), program_(program) {}

  void run_op(int plan, int index, const Batch& batch) override {
    if (std::holds_alternative<Kind>(program_.plans[plan].ops[index])) return;
    ForwardingExecutor::run_op(plan, index, batch);
  }

 private:
  const Program& program_;
};

template <typename Kind>
std::string step_that_fails_without(const Network& network) {
  const auto wrap = [](const Program& program, std::unique_ptr<Executor> inner) {
    return std::make_unique<SkippingExecutor<Kind>>(program, std::move(inner));
  };
  Model model(network, disguised_backend({.device = "cpu", .wrap = wrap}), {});
  const Verification result = verify(model, {.prompt_tokens = 20});
  return result.passed ? "none" : result.checks.back().step;
}

TEST_F(MediaTowers, AreVerified) {
  const Network network = network_of(checkpoint_);
  EXPECT_EQ(step_that_fails_without<op::Experts>(network), "none");
  EXPECT_EQ(step_that_fails_without<op::Pool>(network), "vision");
  EXPECT_EQ(step_that_fails_without<op::Convolve>(network), "audio");
}

TEST_F(MediaTowers, TranscribeARecordingSegmentBySegment) {
  const MediaSource recording("talk.wav", wav_of_bursts(35));
  Model loaded = model({.context = 1100});
  std::string streamed;
  std::vector<Segment> segments;
  const auto on_text = [&](std::string_view text) {
    streamed += text;
    return true;
  };
  transcribe(loaded, prompter_, recording, {.max_tokens = 3},
             {on_text, [&](const Segment& segment) { segments.push_back(segment); }});
  ASSERT_EQ(segments.size(), 2);
  EXPECT_EQ(segments[0].start, 0);
  EXPECT_EQ(segments[1].start, segments[0].end);
  EXPECT_EQ(segments[1].end, 35);
  EXPECT_GE(std::fmod(segments[0].end, kBurstPeriod), kBurstSeconds);  // in a pause
  EXPECT_EQ(streamed, segments[0].text + segments[1].text);
  EXPECT_NE(streamed, "");
}

}  // namespace
}  // namespace quern::testing
