// What surrounds an encoder: prompts, limits, packing, and the files that describe them.
#include "engine/embedder.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "engine/devices.h"
#include "models/registry.h"
#include "support/allocations.h"
#include "support/errors.h"
#include "support/files.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

const fs::path kEncoders = "tests/fixtures/encoders";
constexpr TokenId kEos = 1;
constexpr TokenId kBos = 2;

Embedder open(const std::string& name, const EmbedderOptions& options = {}) {
  return {kEncoders / name, open_backend("cpu", {}), options};
}

std::vector<float> embed(Embedder& embedder, std::string_view text, const TaskPrompt& prompt = {},
                         std::optional<int> dimensions = {}) {
  const Sequence input = embedder.tokenize(text, prompt, Overflow::refuse);
  std::vector<float> vector(embedder.dimensions(dimensions));
  embedder.embed({&input, 1}, vector, {.dimensions = dimensions});
  return vector;
}

float dot(const std::vector<float>& left, const std::vector<float>& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0F);
}

/// A copy of a fixture, to be changed.
class Copy : public TemporaryFolder {
 public:
  explicit Copy(const std::string& name) {
    fs::copy(kEncoders / name, path(), fs::copy_options::recursive);
  }

  void replace(const std::string& file, const std::string& from, const std::string& to) const {
    std::string text = read_file(path() / file);
    write(file, text.replace(text.find(from), from.size(), to));
  }
  EncoderNetwork trace() const { return trace_encoder(open_checkpoint(path())); }
};

TEST(Embedder, KnowsTheTasksOfAGgufFile) {
  const Embedder first = open("gemma1-q8.gguf");
  EXPECT_EQ(first.prompt({}).text, "");
  EXPECT_EQ(first.prompt("query").text, "task: search result | query: ");
  EXPECT_EQ(first.prompt({}, "Mills").text, "title: Mills | text: ");
  EXPECT_EQ(first.prompt("Summarization").text, "task: summarization | query: ");
  EXPECT_EQ(open("gemma2-q8.gguf").prompt("Summarization").text,
            "task: sentence similarity | query: ");
  EXPECT_THAT(error_of([&] { first.prompt("poetry"); }),
              AllOf(HasSubstr("no task \"poetry\""), HasSubstr("Clustering")));
  EXPECT_THAT(error_of([&] { first.prompt("query", "Mills"); }), HasSubstr("no place for a title"));
}

TEST(Embedder, PrefersTheFoldersOwnPrompts) {
  const Copy copy("gemma1");
  copy.write("config_sentence_transformers.json",
             R"({"prompts": {"query": "find "}, "default_prompt_name": "query"})");
  EXPECT_EQ(Embedder(copy.path(), open_backend("cpu", {})).prompt({}).text, "find ");
}

TEST(Embedder, RefusesOrCutsWhatIsTooLong) {
  const Embedder embedder = open("gemma1", {.context = 8});
  EXPECT_EQ(embedder.tokenize("abcdef", {}, Overflow::refuse).length(), 8);
  EXPECT_EQ(error_of([&] { embedder.tokenize("abcdefg", {}, Overflow::refuse); }),
            "has 9 tokens, but the model takes 8");
  const Sequence cut = embedder.tokenize("abcdefghij", {}, Overflow::truncate);
  EXPECT_EQ(cut.tokens, embedder.tokenize("abcdef", {}, Overflow::refuse).tokens);
  EXPECT_EQ(cut.tokens.back(), kEos);
  EXPECT_THAT(embedder.tokenize("", {}, Overflow::refuse).tokens, ElementsAre(kBos, kEos));
  EXPECT_THAT(error_of([&] { embedder.sequence_of({kBos, 5000}); }), HasSubstr("token 5000"));
  EXPECT_THAT(error_of([] { open("bert", {.context = 193}); }), HasSubstr("192 positions"));
}

TEST(Embedder, KeepsSpecialSpellingsAsText) {
  const Sequence input = open("gemma1").tokenize("a<eos><bos>", {}, Overflow::refuse);
  EXPECT_EQ(std::ranges::count(input.tokens, kEos), 1);
  EXPECT_EQ(std::ranges::count(input.tokens, kBos), 1);
}

TEST(Embedder, NormalisesAShortenedVectorAgain) {
  Embedder embedder = open("gemma2");
  std::vector<float> expected = embed(embedder, "a mill");
  expected.resize(16);
  const float length = std::sqrt(dot(expected, expected));
  for (float& number : expected) number /= length;
  EXPECT_THAT(embed(embedder, "a mill", {}, 16), Pointwise(FloatNear(1e-6F), expected));
  EXPECT_THAT(error_of([&] { embedder.dimensions(65); }), HasSubstr("vectors have 64"));
}

TEST(Embedder, NamesTheInputWhoseVectorIsNotFinite) {
  Checkpoint checkpoint = open_checkpoint(kEncoders / "gemma1");
  Weight& table = checkpoint.tensors.at("model.embed_tokens.weight");
  constexpr TokenId kDamaged = 20;
  std::vector<float> numbers = unpack(table);
  numbers[kDamaged * table.columns] = std::numeric_limits<float>::quiet_NaN();
  table = float_weight(table.name, table.rows, numbers);
  Embedder embedder(trace_encoder(checkpoint), checkpoint.path, open_backend("cpu", {}));
  const std::vector inputs{embedder.sequence_of({kBos, kEos}),
                           embedder.sequence_of({kBos, kDamaged, kEos})};
  std::vector<float> vectors(inputs.size() * embedder.dimensions());
  EXPECT_THAT(error_of([&] { embedder.embed(inputs, vectors); }),
              HasSubstr("input 2 is not finite"));
}

TEST(Embedder, RanksByCosineWithoutAReranker) {
  Embedder embedder = open("gemma1");
  const std::vector<std::string> documents{"flour", "a tide"};
  const std::vector<float> scores = embedder.rerank("mill", documents, Overflow::refuse);
  const std::vector<float> query = embed(embedder, "mill", embedder.prompt("query"));
  for (size_t index = 0; index < documents.size(); ++index) {
    const auto document = embed(embedder, documents[index], embedder.prompt("document"));
    EXPECT_NEAR(scores.at(index), dot(query, document), 1e-3);
  }
  const std::vector<std::string> too_long{"a", std::string(90, 'a') + " " + std::string(99, 'b')};
  EXPECT_EQ(error_of([&] { open("reranker").rerank("b", too_long, Overflow::refuse); }),
            "the query with document 2 has 193 tokens, but the model takes 192");
}

TEST(Embedder, NeverCutsOrIgnoresMedia) {
  const MediaSource clip("tests/fixtures/models/gemma4-media/clip.wav");
  EXPECT_THAT(error_of([&] { open("gemma2").read(clip, Medium::audio); }),
              HasSubstr("without a tower"));
  const Checkpoint checkpoint = open_checkpoint(kEncoders / "gemma2");
  EncoderNetwork network = trace_encoder(checkpoint);
  network.towers = trace_towers(checkpoint, {.hearing = true});
  Embedder embedder(network, checkpoint.path, open_backend("cpu", {}), {.context = 36});
  const MediaItem item = embedder.read(clip, Medium::audio);  // 30 tokens, and 2 around them
  const auto compose = [&](const std::vector<InputPart>& parts) {
    return embedder.compose(parts, {}, Overflow::truncate);
  };
  EXPECT_EQ(compose({"ab", item, "cdef"}).tokens, compose({"ab", item}).tokens);
  EXPECT_EQ(error_of([&] { compose({"abc", item}); }), "has 37 tokens, but the model takes 36");
}

TEST(Embedder, NamesTheRightCommand) {
  const auto run = [](const std::string& name) {
    return error_of([&] { trace_network(open_checkpoint(kEncoders / name)); });
  };
  EXPECT_THAT(run("gemma1-q8.gguf"), HasSubstr("`quern embed`"));
  EXPECT_THAT(run("reranker"), HasSubstr("`quern rerank`"));
  EXPECT_THAT(error_of([] { open("reranker").dimensions(); }), HasSubstr("`quern rerank`"));
  EXPECT_THAT(error_of([] { open("../models/llama"); }), HasSubstr("`quern run`"));
}

TEST(EncoderFiles, SayWhatWouldQuietlySpoilVectors) {
  Checkpoint headless = open_checkpoint(kEncoders / "gemma1-q8.gguf");
  headless.tensors.erase("dense_3.weight");
  EXPECT_THAT(error_of([&] { trace_encoder(headless); }), HasSubstr("dense_3"));
  headless.tensors.erase("dense_2.weight");
  EXPECT_THAT(trace_encoder(headless).notes,
              ElementsAre(HasSubstr("lacks EmbeddingGemma's dense")));

  const Copy resaved("gemma1");
  resaved.replace("config.json", "\"sliding_window\": 8", "\"sliding_window\": 257");
  EXPECT_THAT(resaved.trace().notes,
              ElementsAre(AllOf(HasSubstr("see 128 tokens"), HasSubstr("trained with 512"))));

  const Copy bare("bert");
  fs::remove(bare.path() / "modules.json");
  EXPECT_THAT(bare.trace().notes, ElementsAre(HasSubstr("not normalised")));
}

TEST(EncoderFiles, MayBeInOlderForms) {
  const Copy copy("gemma1");
  copy.replace("config.json", "\"rope_parameters\"", R"("rope_local_base_freq": 1e4, "unread")");
  copy.replace("config.json", "\"layer_types\"", R"("sliding_window_pattern": 2, "unused")");
  Embedder older(copy.path(), open_backend("cpu", {}));
  Embedder newer = open("gemma1");
  EXPECT_EQ(embed(older, "a stone that turns"), embed(newer, "a stone that turns"));

  copy.write("sentence_bert_config.json", R"({"max_seq_length": 100})");
  copy.write("1_Pooling/config.json",
             R"({"pooling_mode_lasttoken": true, "pooling_mode_max_tokens": false,
                 "pooling_mode_cls_token": true})");
  const SentenceModules modules = read_sentence_modules(open_checkpoint(copy.path()));
  EXPECT_THAT(modules.poolings, ElementsAre("cls", "lasttoken"));
  EXPECT_EQ(modules.limit, 100);
}

TEST(EncoderFiles, AreRefusedWhenTheyAskForSomethingElse) {
  const std::vector<std::array<const char*, 5>> cases{
      {"gemma1", "config.json", "attention\": true", "attention\": false", "use_bidirectional"},
      {"gemma1", "config.json", "gelu_pytorch_tanh", "silu", "hidden_activation"},
      {"gemma1", "modules.json", "dense.Dense", "dense.LSTM", "module 2 is \"LSTM\""},
      {"gemma1", "modules.json", "\"2_Dense\"", "\"../2_Dense\"", "inside the model's"},
      {"gemma1", "modules.json", "\"2_Dense\"", "\"5_Dense\"", "5_Dense/config.json is missing"},
      {"gemma1", "modules.json", "\"2_Dense\"", "\"3_Dense\"", "takes 96 numbers"},
      {"gemma1", "modules.json", "]", "", "not valid JSON"},
      {"gemma1", "1_Pooling/config.json", "mean", "median", "pooling_mode is \"median\""},
      {"gemma1", "2_Dense/config.json", "Identity", "Mish", "\"Mish\""},
      {"gemma1", "2_Dense/config.json", "\"bias\": false", "\"bias\": true", "linear.bias"},
      {"gemma2", "config.json", "\"head_dim\": 512", "\"head_dim\": 256", "q_proj"},
      {"bert", "config.json", "\"gelu\"", "\"relu\"", "hidden_act"},
      {"reranker", "config.json", "\"0\": ", R"("1": "b", "0": )", "2 labels"}};
  for (const auto& [fixture, file, from, to, message] : cases) {
    const Copy copy(fixture);
    copy.replace(file, from, to);
    EXPECT_THAT(error_of([&] { copy.trace(); }), HasSubstr(message)) << file << ": " << to;
  }
}

class Packing : public ::testing::Test {
 protected:
  static Sequence of_length(int length) {
    return {.tokens = std::vector(length, kBos), .results = {{.last = length - 1}}};
  }

  const Graph graph_ = trace_encoder(open_checkpoint(kEncoders / "gemma1")).graph;
  const std::unique_ptr<Backend> backend_ = open_backend("cpu", {});
};

TEST_F(Packing, NeverSplitsASequence) {
  const int longest = backend_->step_tokens() + 1;
  Encoder encoder(graph_, *backend_, {.longest = longest});
  const std::vector inputs{of_length(65), of_length(3), of_length(longest), of_length(1)};
  const Batch& batch = encoder.pack(inputs);
  EXPECT_EQ(batch.tokens.size(), 68);
  EXPECT_THAT(batch.pool_starts, ElementsAre(0, 65));
  EXPECT_THAT(batch.wanted, ElementsAre(64, 67));
  EXPECT_THAT(batch.page_tables.at(0).origins, ElementsAre(0, 2));
  EXPECT_EQ(encoder.pack(std::span(inputs).subspan(2)).tokens.size(), longest);
}

TEST_F(Packing, ShrinksStepsToFitMemory) {
  const int64_t least =
      Encoder(graph_, *backend_, {.longest = 64, .total = 64}).footprint().total();
  EXPECT_EQ(Encoder(graph_, *backend_, {.longest = 64, .memory = least}).step_tokens(), 64);
  EXPECT_THAT(error_of([&] { Encoder(graph_, *backend_, {.longest = 64, .memory = least - 1}); }),
              HasSubstr("raise --memory"));
}

TEST_F(Packing, AllocatesNothingOnceLoaded) {
  Encoder encoder(graph_, *backend_, {.longest = 100, .tokens_per_result = 16, .total = 128});
  std::vector<Sequence> inputs;
  for (const int length : {100, 1, 65, 64, 30}) inputs.push_back(of_length(length));
  inputs.resize(40, of_length(1));
  std::vector<float> output(inputs.size() * encoder.width());
  encoder.load();
  const int64_t before = allocations();
  encoder.run(inputs, output);
  EXPECT_EQ(allocations(), before);
}

}  // namespace
}  // namespace quern::testing
