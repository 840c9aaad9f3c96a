// A service gives what the engine's own objects give, and refuses before it starts.
#include <gmock/gmock.h>

#include <numeric>
#include <set>
#include <thread>

#include "engine/devices.h"
#include "engine/embedder.h"
#include "engine/paint_job.h"
#include "engine/served.h"
#include "engine/transcribe.h"
#include "support/errors.h"
#include "support/sounds.h"

namespace quern::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::Pointwise;

Model chat_model(std::optional<int> context = {}) {
  const Checkpoint checkpoint = open_checkpoint(kChat.path);
  Network network = trace_network(checkpoint);
  network.towers = trace_towers(checkpoint, senses_of(checkpoint));
  network.towers.vision->picture_budget = *kChat.image_tokens;
  return {std::move(network), open_backend("reference", {}), {.context = context}};
}

Reply joined(const std::vector<GenerationUpdate>& updates, int choice) {
  Reply reply;
  for (const GenerationUpdate& update : updates) {
    if (update.choice != choice) continue;
    reply.echo += update.echo;
    reply.reasoning += update.delta.reasoning;
    reply.answer += update.delta.answer;
    reply.odds.insert(reply.odds.end(), update.odds.begin(), update.odds.end());
  }
  return reply;
}

template <typename Kind, typename Action>
Kind thrown_by(const Action& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error;
  }
  fail(Fault::internal, "nothing was thrown");
}

TEST(ServiceReplies, AreThoseOfTheCommandLine) {
  Served served({kChat});
  Model model = chat_model();
  Generator generator(model);
  const Prompter prompter(kChat.path);
  const SamplingChoices sampling{.overrides = {.temperature = 3}, .seed = 5};
  for (const char* file : {"", "wide.png", "clip.wav"}) {
    const Chat chat = asking("what is it", file);
    std::vector<MediaItem> media;
    media.reserve(chat.media.size());
    for (const ChatMedia& item : chat.media) {
      media.push_back(
          read_media(item.source, item.medium, model.network().towers, {.most_tokens = 512}));
    }
    const Reply expected = generate_reply(generator, prompter.chat(chat.conversation, media),
                                          {20, resolve_sampling(sampling, prompter.advice())},
                                          [](const ReplyDelta&) { return true; });
    const Started job(served->generate({"", {chat}, 1, 20, sampling}));
    const Reply& reply = job.result().choices.at(0);
    EXPECT_EQ(reply.tokens, expected.tokens) << file;
    EXPECT_EQ(reply.answer, expected.answer);
    EXPECT_EQ(reply.finish, expected.finish);
    EXPECT_EQ(joined(job.updates(), 0).answer, expected.answer);
    EXPECT_EQ(joined(job.updates(), 0).reasoning, expected.reasoning);
    EXPECT_EQ(job.result().usage.prompt_tokens, expected.prompt_tokens);
    EXPECT_EQ(served->count_tokens("", chat), expected.prompt_tokens);
  }
}

TEST(ServiceReplies, HaveARandomStreamForEachChoice) {
  Served served({kChat}, {.streams = 2});
  GenerationRequest request = continuing("abc", 12);
  request.prompts.emplace_back(std::vector<TokenId>{2, 20});
  request.choices = 3;
  const Started job(served->generate(request));
  const std::vector<Reply>& choices = job.result().choices;
  ASSERT_EQ(choices.size(), 6);
  EXPECT_EQ(choices[0].tokens,
            result_of(served->generate(continuing("abc", 12))).choices[0].tokens);
  EXPECT_NE(choices[1].tokens, choices[0].tokens);
  EXPECT_NE(choices[2].tokens, choices[1].tokens);
  for (int choice = 0; choice < 6; ++choice) {
    EXPECT_EQ(choices[choice].prompt_tokens, choice < 3 ? 4 : 2);
    EXPECT_EQ(joined(job.updates(), choice).answer, choices[choice].answer);
  }
  EXPECT_EQ(job.result().usage.prompt_tokens, 6);
  EXPECT_EQ(job.result().usage.generated_tokens, 72);
}

TEST(ServiceReplies, EndAtAStopStringAndNameIt) {
  Served served({kChat});
  GenerationRequest request = continuing("abc", 60);
  const std::string whole = result_of(served->generate(request)).choices[0].answer;
  const std::string stop = whole.substr(10, 4);
  request.stop_strings = {"never written", stop};
  const Started job(served->generate(request));
  const Reply& reply = job.result().choices[0];
  EXPECT_EQ(reply.answer, whole.substr(0, whole.find(stop)));
  EXPECT_EQ(joined(job.updates(), 0).answer, reply.answer);
  EXPECT_EQ(reply.stop_string, stop);
  EXPECT_EQ(reply.finish, Finish::stop);
  EXPECT_EQ(served.statistics(kChat).pages_in_use, 0);
}

TEST(ServiceReplies, ScoreAnEchoAsTheyScoredItsTokens) {
  Served served({kChat});
  GenerationRequest request = continuing("ab c", 10);
  request.alternatives = 3;
  request.echo = true;
  const Started job(served->generate(request));
  const Reply& written = job.result().choices[0];
  EXPECT_EQ(written.echo, "ab c");
  EXPECT_EQ(joined(job.updates(), 0).echo, "ab c");
  ASSERT_EQ(written.odds.size(), 14);
  EXPECT_EQ(joined(job.updates(), 0).odds.size(), 14);
  EXPECT_FALSE(written.odds[0].scored);

  const std::string text = written.echo + written.answer;
  std::vector<TokenId> ids;
  for (const TokenOdds& odds : written.odds) {
    ids.push_back(odds.chosen.token);
    EXPECT_EQ(odds.alternatives.size(), odds.scored ? 3 : 0);
    if (served->tokenizer("").is_special(odds.chosen.token)) continue;
    EXPECT_EQ(text.substr(odds.offset, odds.chosen.bytes.size()), odds.chosen.bytes);
    EXPECT_EQ(odds.part, ids.size() <= 4 ? TokenOdds::Part::prompt : TokenOdds::Part::answer);
  }
  request.prompts = {ids};
  request.max_tokens = 0;
  const Reply scored = result_of(served->generate(request)).choices[0];
  EXPECT_TRUE(scored.tokens.empty());
  EXPECT_EQ(scored.echo, served->detokenize("", ids));
  ASSERT_EQ(scored.odds.size(), 14);
  for (size_t at = 1; at < ids.size(); ++at) {
    EXPECT_LT(scored.odds[at].chosen.logprob, 0);
    EXPECT_NEAR(scored.odds[at].chosen.logprob, written.odds[at].chosen.logprob, 1e-4) << at;
  }
}

TEST(ServiceReplies, KeepToAFormatInEveryChoice) {
  Served served({kChat});
  Chat chat = asking("how many");
  chat.conversation.response_format = {R"({"enum": [12, 345, 6789]})"};
  // The fixture would otherwise think aloud, for as long as it likes.
  const LogitBias no_thought{*served->tokenizer("").find("<|channel>"), -100};
  const Generation generation = result_of(
      served->generate({"",
                        {chat},
                        8,
                        40,
                        {.overrides = {.temperature = 9}, .seed = 1, .logit_bias = {no_thought}}}));
  std::set<int> numbers;
  for (const Reply& reply : generation.choices) {
    EXPECT_EQ(reply.finish, Finish::stop);
    EXPECT_THAT(reply.answer, MatchesRegex("\\s*(12|345|6789)\\s*"));
    numbers.insert(std::stoi(reply.answer));
  }
  EXPECT_GT(numbers.size(), 1);
}

TEST(ServiceReplies, ReuseAPrefixAndItsPicture) {
  for (const bool reuse : {true, false}) {
    Served served({kChat}, {.reuse_cache = reuse});
    const GenerationRequest request{"", {asking(std::string(80, 'a'), "wide.png")}, 1, 1};
    EXPECT_EQ(result_of(served->generate(request)).usage.cached_tokens, 0);
    EXPECT_EQ(result_of(served->generate(request)).usage.cached_tokens > 0, reuse);
    EXPECT_EQ(std::ranges::count(served.gate(kChat).steps(), true, &Gate::Step::whole_sequences),
              1);
  }
}

TEST(ServiceReplies, DropOldTurnsOnlyWhenAsked) {
  Served served({kChat});
  Chat chat{{{{"system", "be brief"}}}};
  for (int turn = 0; turn < 4; ++turn) {
    chat.conversation.messages.push_back({"user", std::string(100, 'a')});
    chat.conversation.messages.push_back({"assistant", std::string(40, 'b')});
  }
  chat.conversation.messages.push_back({"user", "and now"});
  GenerationRequest request{"", {chat}, 1, 1};
  const auto overflow = thrown_by<ContextOverflow>([&] { served->generate(request); });
  EXPECT_EQ(overflow.tokens(), served->count_tokens("", chat));
  EXPECT_EQ(overflow.context(), 512);

  request.drop_old_turns = true;
  const Generation generation = result_of(served->generate(request));
  EXPECT_EQ(generation.dropped_messages, 2);
  std::vector<Message>& messages = chat.conversation.messages;
  messages.erase(messages.begin() + 1, messages.begin() + 3);
  EXPECT_EQ(generation.usage.prompt_tokens, served->count_tokens("", chat));
}

TEST(ServiceReplies, AreTheSameFromManyThreadsAtOnce) {
  constexpr int kClients = 8;
  Served served({kChat, kEmbed}, {.streams = 4});
  const auto ask = [&](int client) {
    GenerationRequest request = continuing("", 16, client);
    request.prompts = {asking(std::string(client + 1, 'q'), client % 4 == 0 ? "tall.png" : "")};
    return served->generate(request);
  };
  const auto embed = [&](int client) {
    return result_of(served->embed(embedding(3, std::string(client + 1, 'a')))).vectors;
  };
  std::vector<std::vector<TokenId>> tokens(kClients);
  std::vector<std::vector<float>> vectors(kClients);
  {
    std::vector<std::jthread> clients;
    clients.reserve(kClients);
    for (int client = 0; client < kClients; ++client) {
      clients.emplace_back([&, client] {
        for (int round = 0; round < 3; ++round) {
          const Started abandoned(ask(client + 1));
          vectors[client] = embed(client);
          abandoned.cancel();
          tokens[client] = result_of(ask(client)).choices[0].tokens;
        }
      });
    }
  }
  for (int client = 0; client < kClients; ++client) {
    EXPECT_EQ(tokens[client], result_of(ask(client)).choices[0].tokens);
    EXPECT_EQ(vectors[client], embed(client));
  }
  ASSERT_TRUE(served->wait_until_idle(kPatience));
  const ModelStatistics statistics = served.statistics(kChat);
  EXPECT_EQ(statistics.jobs, 7 * kClients);
  EXPECT_EQ(statistics.whole_job.count + statistics.cancellations, statistics.jobs);
  EXPECT_EQ(statistics.running + statistics.queued + statistics.pages_in_use, 0);
}

TEST(ServiceTranscripts, AreThoseOfTheCommandLine) {
  ModelSource roomy = kChat;
  roomy.context = 1100;
  Served served({roomy}, {.streams = 2, .audio_seconds = 40});
  const MediaSource recording("talk.wav", wav_of_bursts(31));
  const Started job(served->transcribe({"", recording, "de"}));

  Model model = chat_model(roomy.context);
  std::vector<Segment> expected;
  transcribe(model, Prompter(kChat.path), recording, {.language = "German"},
             {[](std::string_view) { return true; },
              [&](const Segment& segment) { expected.push_back(segment); }});
  const Transcript& transcript = job.result();
  ASSERT_EQ(expected.size(), 2);
  ASSERT_EQ(transcript.segments.size(), 2);
  EXPECT_EQ(transcript.text, expected[0].text + " " + expected[1].text);
  EXPECT_EQ(std::accumulate(job.updates().begin(), job.updates().end(), std::string()),
            transcript.text);
  EXPECT_EQ(transcript.segments[1].start, expected[1].start);
  EXPECT_EQ(transcript.seconds, 31);
  EXPECT_THAT(error_of([&] { served->transcribe({"", {"long.wav", wav_of_bursts(41)}}); }),
              HasSubstr("long.wav is longer than the limit of 40 s"));
}

TEST(ServiceVectors, AreTheEmbeddersOwn) {
  Served served({kEmbed});
  Embedder embedder(kEmbed.path, open_backend("reference", {}));
  std::string long_text;
  for (int word = 0; word < 300; ++word) long_text += "a ";
  const std::vector sequences{embedder.tokenize("b c", {}, Overflow::refuse),
                              embedder.tokenize(long_text, {}, Overflow::truncate),
                              embedder.sequence_of({5, 6})};
  std::vector<float> expected(3 * 8);
  embedder.embed(sequences, expected, {.dimensions = 8});

  EmbeddingRequest request{.inputs = {"b c", long_text, std::vector<TokenId>{5, 6}},
                           .dimensions = 8};
  EXPECT_THAT(error_of([&] { served->embed(request); }), HasSubstr("input[1] has 302 tokens"));
  request.truncate = true;
  const EmbeddingJob job = served->embed(request);
  EXPECT_EQ(job.prompt_tokens(), 4 + embedder.limit() + 2);
  const Embeddings embeddings = result_of(job);
  EXPECT_THAT(embeddings.vectors, Pointwise(FloatNear(1e-6), expected));
  EXPECT_THAT(embeddings.truncated, ElementsAre(1));
}

TEST(ServiceRankings, AreTheEmbeddersOwn) {
  Served served({kRerank, kEmbed});
  const std::vector<std::string> documents{"c d e", "a b", "f", "a b"};
  for (const ModelSource& model : {kRerank, kEmbed}) {
    Embedder embedder(model.path, open_backend("reference", {}));
    const Ranking ranking = result_of(served->rerank({model.name, "a b", documents}));
    EXPECT_EQ(ranking.scores, embedder.rerank("a b", documents, Overflow::refuse));
    ASSERT_EQ(ranking.order.size(), 4);
    EXPECT_TRUE(std::ranges::is_sorted(
        ranking.order, {}, [&](int index) { return std::pair(-ranking.scores[index], index); }));
  }
}

TEST(ServicePictures, AreThePaintersOwn) {
  Served served({kPaint});
  PaintingRequest request = painting(4);
  request.pictures = 2;
  request.guidance = 2;
  request.previews = 1;
  const Started job(served->paint(request));

  Painter painter(PictureModel(open_pipeline(kPaint.path)), open_painter_backends("reference", {}));
  PaintJob second(
      painter,
      painter.prepare(
          {.prompt = request.prompt, .size = request.size, .steps = 4, .guidance = 2, .seed = 8}));
  std::optional<Painting> expected;
  while (!second.finished()) expected = second.advance();
  ASSERT_EQ(job.result().pictures.size(), 2);
  EXPECT_TRUE(job.result().pictures[1].pixels == expected->picture.pixels);
  ASSERT_EQ(job.updates().size(), 8);
  for (int index = 0; const PaintingUpdate& update : job.updates()) {
    EXPECT_EQ(update.picture, index / 4);
    EXPECT_EQ(update.step, index++ % 4 + 1);
    EXPECT_EQ(update.preview.has_value(), update.step == 2);
  }
}

TEST(ServiceNames, AreNamesAliasesOrNothing) {
  Served served({kEmbed, kChat});
  GenerationRequest request = continuing("a", 1);
  for (const char* name : {"chat", "talk", "gpt-4o", ""}) {
    request.model = name;
    EXPECT_EQ(served->generate(request).model(), "chat");
  }
  request.model = "cha";
  const auto refusal = thrown_by<Refusal>([&] { served->generate(request); });
  EXPECT_EQ(refusal.reason(), Refusal::Reason::unknown_model);
  EXPECT_THAT(refusal.what(), HasSubstr("embed, chat"));
  EXPECT_THAT(error_of([] { Service({kChat, kChat}, {}); }), HasSubstr("chat is given twice"));
}

TEST(ServiceNames, NoNameSkipsAModelThatCannotTokenize) {
  Served served({kPaint, kEmbed});
  EXPECT_EQ(&served->tokenizer(""), &served->tokenizer("embed"));
}

TEST(ServiceRefusals, NameThePartAtFault) {
  using Part = BadPart::Part;
  Served served({kChat, kEmbed, kRerank, kPaint});
  Chat with_format = asking("a");
  with_format.conversation.response_format = {R"({"type": "colour"})", /*strict=*/true};
  const std::vector<std::pair<Part, std::function<void()>>> cases{
      {Part::model, [&] { served->generate({"embed", {"a"}}); }},
      {Part::model, [&] { served->embed({"rerank", {"a"}}); }},
      {Part::model, [&] { served->tokenizer("paint"); }},
      {Part::logit_bias, [&] { served->generate({"", {"a"}, 1, 1, {.logit_bias = {{83, 1}}}}); }},
      {Part::response_format, [&] { served->generate({"", {with_format}}); }},
      {Part::dimensions, [&] { served->embed({.inputs = {"a"}, .dimensions = 9999}); }},
      {Part::task, [&] { served->embed({.inputs = {"a"}, .task = "juggling"}); }},
      {Part::size, [&] { served->paint({.prompt = "a", .size = PictureSize{65, 64}}); }},
  };
  for (const auto& [part, action] : cases) EXPECT_EQ(thrown_by<BadPart>(action).part(), part);
}

TEST(ServiceRefusals, ComeBeforeAnyWorkAndHoldNoPlace) {
  Served served({kChat, kEmbed}, {.streams = 1, .queue = 0});
  Chat damaged = asking("a", "wide.png");
  damaged.media[0].source = MediaSource("junk.png", "not a picture");
  const std::vector<std::pair<GenerationRequest, const char*>> cases{
      {{}, "0 prompts"},
      {{"", {"a"}, 3000}, "expected 1 to 2048 choices"},
      {{"", {"a"}, 1, 0}, "the token limit is 0"},
      {{"", {"a", std::vector<TokenId>{83}}}, "token id 83"},
      {{"", {std::vector<TokenId>{}}}, "no tokens"},
      {{.prompts = {std::vector<TokenId>{}}, .alternatives = 1, .echo = true}, "no tokens"},
      {{"", {damaged}}, "junk.png"},
      {{.prompts = {"a"}, .stop_strings = {std::string(5000, 'a')}}, "stop strings"},
      {{.prompts = {"a"}, .alternatives = 21}, "21 alternatives"},
      {{.prompts = {asking("a")}, .echo = true}, "not a chat"},
  };
  for (const auto& [request, message] : cases) {
    EXPECT_THAT(error_of([&] { served->generate(request); }), HasSubstr(message));
  }
  EXPECT_THAT(error_of([&] { served->embed({"", {"a", ""}}); }),
              HasSubstr("input[1]: there is no"));
  EXPECT_THAT(error_of([&] { served->detokenize("", std::vector{-1}); }), HasSubstr("token id -1"));
  EXPECT_TRUE(served.gate(kChat).steps().empty());
  EXPECT_TRUE(served->wait_until_idle(0ms));
}

}  // namespace
}  // namespace quern::testing
