// Random encoders, saved and run by sentence-transformers. Local layers see kRadius tokens to each
// side, and the texts reach from nothing to three pages.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "engine/devices.h"
#include "engine/verify.h"
#include "parity/encoder_oracle.h"
#include "support/files.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;

constexpr int kRadius = 4;

using NetworkChange = std::function<void(EncoderNetwork&)>;

template <typename Kind>
NetworkChange each_op(const std::function<void(Kind&)>& change) {
  return [=](EncoderNetwork& network) {
    for (Op& op : network.graph.ops) {
      if (auto* found = std::get_if<Kind>(&op)) change(*found);
    }
  };
}

// Each number of the weights whose names hold `part` becomes factor * number + offset.
NetworkChange rescale(const std::string& part, float factor, float offset = 0) {
  return [=](EncoderNetwork& network) {
    for (Weight& weight : network.graph.weights) {
      if (weight.name.find(part) == std::string::npos) continue;
      std::vector<float> numbers = unpack(weight);
      for (float& number : numbers) number = factor * number + offset;
      weight = float_weight(weight.name, weight.rows, numbers);
    }
  };
}

/// A model and its answers. BASE+CHANGE is put together from both folders.
class Fixture {
 public:
  explicit Fixture(const std::string& name)
      : answers(fs::path(name).stem()), path_(kEncoders / name) {
    const size_t plus = name.find('+');
    if (plus == std::string::npos) return;
    constexpr auto kOver = fs::copy_options::recursive | fs::copy_options::overwrite_existing;
    fs::copy(kEncoders / name.substr(0, plus), folder_.path(), kOver);
    fs::copy(path_, folder_.path(), kOver);
    path_ = folder_.path();
  }

  Embedder open(const std::string& device, const NetworkChange& change = {},
                const EmbedderOptions& options = {}) const {
    EncoderNetwork network = trace_with_towers(path_);
    if (change) change(network);
    return {std::move(network), path_, open_backend(device, {}), options};
  }

  /// Of the median row.
  double tuned_bound() const {
    if (path_.extension() == ".gguf") return kTunedMedianRow;
    return std::min(kTunedMedianRow, kTunedToOracleBf16 * answers.floats("bf16_error").front());
  }

  EncoderAnswers answers;

 private:
  TemporaryFolder folder_;
  fs::path path_;
};

void expect_close(const std::string& device, const std::vector<float>& actual,
                  const std::vector<float>& expected, size_t rows, double tuned_bound) {
  const RowErrors errors = compare_rows(actual, expected, rows);
  fmt::print("median row {:.1e}, worst {:.1e}\n", errors.median, errors.worst);
  EXPECT_LE(errors.worst, device == "reference" ? kReferenceWorstRow : kTunedMedianRow);
  EXPECT_LE(errors.median, tuned_bound);
}

class OnDevice : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    if (const auto reason = why_unavailable(device_)) GTEST_SKIP() << *reason;
  }

  void expect_answers(const std::vector<float>& vectors, size_t rows) const {
    expect_close(device_, vectors, fixture_.answers.floats("vectors"), rows,
                 fixture_.tuned_bound());
  }

  const std::string device_ = std::get<0>(GetParam());
  const Fixture fixture_{std::get<1>(GetParam())};
};

auto on_all_devices(const std::vector<std::string>& fixtures) {
  return ::testing::Combine(::testing::ValuesIn(kDevices), ::testing::ValuesIn(fixtures));
}

std::string name_of(const ::testing::TestParamInfo<OnDevice::ParamType>& test) {
  return test_name(std::get<0>(test.param) + " " + std::get<1>(test.param));
}

class TinyEncoder : public OnDevice {};

TEST_P(TinyEncoder, MatchesSentenceTransformers) {
  Embedder embedder = fixture_.open(device_);
  const std::vector<Sequence> inputs = fixture_.answers.inputs(embedder);
  ASSERT_EQ(joined_tokens(inputs), fixture_.answers.ids());
  EXPECT_TRUE(embedder.network().notes.empty());
  // Each way of pooling counts as a row, so that a large one cannot hide the others.
  const size_t rows = inputs.size() * embedder.network().modules.poolings.size();
  expect_answers(embed_together(embedder, inputs), rows);
  expect_answers(embed_alone(embedder, inputs), rows);
}

INSTANTIATE_TEST_SUITE_P(, TinyEncoder,
                         on_all_devices({"gemma1", "gemma1-q8.gguf", "gemma2", "gemma2+max",
                                         "gemma2-q8.gguf", "bert", "bert+poolings", "bert+dense",
                                         "bert-q8.gguf"}),
                         name_of);

class TinyBatch : public OnDevice {};

TEST_P(TinyBatch, GivesATextTheSameVectorInAnyBatch) {
  Embedder embedder = fixture_.open(device_, {}, {.total = 512});
  const std::vector<Sequence> texts = fixture_.answers.inputs(embedder);
  const std::vector<float> alone = embed_alone(embedder, texts);
  const size_t width = embedder.dimensions();
  std::vector<Sequence> inputs;
  std::vector<float> expected;
  // Enough for several steps, with every text among other neighbours each time.
  for (size_t place = 0; place < 30; ++place) {
    const size_t text = (place * 4 + place / texts.size()) % texts.size();
    inputs.push_back(texts[text]);
    std::copy_n(&alone[text * width], width, std::back_inserter(expected));
  }
  ASSERT_GT(std::ssize(joined_tokens(inputs)), embedder.encoder().step_tokens());
  expect_close(device_, embed_together(embedder, inputs), expected, inputs.size(),
               fixture_.tuned_bound());

  Embedder exact = fixture_.open(device_, {}, {.deterministic = true});
  EXPECT_EQ(embed_together(exact, texts), embed_alone(exact, texts));
}

INSTANTIATE_TEST_SUITE_P(, TinyBatch,
                         on_all_devices({"gemma1", "gemma2", "bert+poolings", "bert-q8.gguf"}),
                         name_of);

class TinyEmbeddingGemma : public OnDevice {};

TEST_P(TinyEmbeddingGemma, SeesExactlyItsRadiusToEachSide) {
  // Ends the network at the projection after its first attention, which is local.
  const auto stop_early = [](EncoderNetwork& network) {
    Graph& graph = network.graph;
    const auto attention = std::ranges::find_if(
        graph.ops, [](const Op& op) { return std::holds_alternative<op::Attention>(op); });
    graph.ops.erase(attention + 2, graph.ops.end());
    graph.output = outputs_of(graph.ops.back()).front();
  };
  Embedder embedder = fixture_.open(device_, stop_early);
  const auto rows_of = [&](const std::vector<TokenId>& tokens) {
    const Sequence sequence{.tokens = tokens};
    std::vector<float> rows(tokens.size() * embedder.encoder().width());
    embedder.encoder().run({&sequence, 1}, rows);
    return rows;
  };
  std::vector<TokenId> tokens(2 * kPageSize + 9);
  for (int at = 0; at < std::ssize(tokens); ++at) tokens[at] = 14 + at % 23;
  const std::vector<float> before = rows_of(tokens);
  const int width = embedder.encoder().width();
  for (const int changed : {0, kPageSize - 2, kPageSize + kRadius, 2 * kPageSize + 8}) {
    std::vector<TokenId> others = tokens;
    others[changed] = 45;
    const std::vector<float> after = rows_of(others);
    for (int row = 0; row < std::ssize(tokens); ++row) {
      const auto of = [&](const std::vector<float>& rows) {
        return std::span(rows).subspan(static_cast<size_t>(row) * width, width);
      };
      EXPECT_EQ(std::ranges::equal(of(before), of(after)), std::abs(row - changed) > kRadius)
          << "row " << row << " after a change to token " << changed;
    }
  }
}

TEST_P(TinyEmbeddingGemma, KeepsValuesBeyondTheRangeOfF16) {
  Embedder embedder = fixture_.open(device_, [](EncoderNetwork& network) {
    constexpr float kLoud = 0x1p18F;  // a power of two, so the answers stay the same
    rescale("up_proj", kLoud)(network);
    rescale("down_proj", 1 / kLoud)(network);
    if (network.family != "gemma3_text") return;  // the other norms its values
    rescale("v_proj", kLoud)(network);
    rescale("o_proj", 1 / kLoud)(network);
  });
  const std::vector<Sequence> inputs = fixture_.answers.inputs(embedder);
  expect_answers(embed_together(embedder, inputs), inputs.size());
}

INSTANTIATE_TEST_SUITE_P(, TinyEmbeddingGemma,
                         on_all_devices({"gemma1", "gemma1-q8.gguf", "gemma2", "gemma2-q8.gguf"}),
                         name_of);

class TinyMediaEncoder : public OnDevice {};

TEST_P(TinyMediaEncoder, MatchesSentenceTransformers) {
  Embedder embedder = fixture_.open(device_);
  const MediaItem wide = read_part(embedder, "wide.png", Medium::image);
  const MediaItem clip = read_part(embedder, "clip.wav", Medium::audio);
  MediaItem video{Medium::video};
  for (const char* file : {"frame-0.png", "frame-1.png"}) {
    const Frame frame{decode_picture(MediaSource(kTinyModels / "gemma4-media" / file))};
    const auto& excerpt = video.excerpts.emplace_back(
        std::make_shared<Excerpt>(frame_excerpt(file, frame, *embedder.network().towers.vision)));
    excerpt->second.reset();
  }
  std::vector<Sequence> inputs;
  for (const auto& parts :
       std::vector<std::vector<InputPart>>{{wide},
                                           {read_part(embedder, "tall.png", Medium::image)},
                                           {clip},
                                           {"a mill", clip, wide},
                                           {video}}) {
    inputs.push_back(embedder.compose(parts, {}, Overflow::refuse));
  }
  const EncoderAnswers answers("gemma2.media");
  const std::vector<float> expected = answers.floats("vectors");
  expect_close(device_, embed_together(embedder, inputs), expected, inputs.size(),
               kTunedToOracleBf16 * answers.floats("bf16_error").front());
  // A model that ignored its pictures would not pass.
  const auto second = expected.begin() + embedder.dimensions();
  EXPECT_GT(
      compare_rows({expected.begin(), second}, {second, second + embedder.dimensions()}, 1).worst,
      2 * kTunedMedianRow);
}

TEST_P(TinyMediaEncoder, AgreesWithTheReferenceOpByOp) {
  Embedder embedder = fixture_.open(device_);
  const Verification result = verify(embedder, {});
  EXPECT_TRUE(result.passed) << result.checks.back().kernel;
  EXPECT_EQ(result.checks.front().step, "vision");
  EXPECT_EQ(result.checks.back().step, "batch");
}

INSTANTIATE_TEST_SUITE_P(, TinyMediaEncoder, on_all_devices({"gemma2"}), name_of);

class TinyReranker : public OnDevice {};

TEST_P(TinyReranker, MatchesSentenceTransformers) {
  Embedder embedder = fixture_.open(device_);
  // Scores all lie near one value, so it is their departures from it that are compared.
  std::vector<float> expected = fixture_.answers.floats("scores");
  std::vector<float> scores = fixture_.answers.rerank(embedder);
  const float lowest = std::ranges::min(expected);
  for (float& score : scores) score -= lowest;
  for (float& score : expected) score -= lowest;
  expect_close(device_, scores, expected, 1, kTunedMedianRow);
}

INSTANTIATE_TEST_SUITE_P(, TinyReranker, on_all_devices({"reranker"}), name_of);

// A fixture is worth something only if it can fail: each of these mistakes, which ports have made,
// must break even the bound of the tuned backends.
struct Mistake {
  std::string fixture;
  std::string name;
  NetworkChange network;
  std::function<void(std::vector<TokenId>&)> tokens;
};

NetworkChange set_radius(int radius) {
  return each_op<op::Attention>([=](op::Attention& attention) {
    if (attention.window.behind == kRadius) attention.window = {radius, radius};
  });
}

// Takes out the ops of one kind that have a weight whose name holds `part`.
template <typename Kind>
NetworkChange skip(const std::string& part) {
  return [=](EncoderNetwork& network) {
    for (Op& op : network.graph.ops) {
      const auto* found = std::get_if<Kind>(&op);
      if (found == nullptr) continue;
      if (network.graph.weights[weights_of(op).front()].name.find(part) == std::string::npos)
        continue;
      op = op::Scale{.input = found->input, .output = found->output};
    }
  };
}

std::vector<Mistake> all_mistakes() {
  const NetworkChange causal = each_op<op::Attention>([](auto& op) { op.window.ahead = 0; });
  const auto scale_scores = [](float scale) {
    return each_op<op::Attention>([=](auto& op) { op.scale = scale; });
  };
  std::vector<Mistake> mistakes{
      {"gemma1", "gains without the one", rescale("norm.weight", 1, -1)},
      {"gemma1-q8.gguf", "one added again", rescale("norm.weight", 1, 1)},
      {"gemma1", "unscaled scores", scale_scores(1)},
      {"gemma1", "no dense heads",
       [](EncoderNetwork& network) {
         network.graph.ops.resize(network.graph.ops.size() - 2);
         network.graph.output = outputs_of(network.graph.ops.back()).front();
       }},
      {"gemma2", "one added", rescale("norm.weight", 1, 1)},
      {"gemma2", "scaled scores", scale_scores(1.0F / 16)},
      {"gemma2", "values not normed", skip<op::Norm>("no gain")},
      {"gemma2", "no layer inputs", rescale("per_layer_model_projection", 0)},
      {"gemma2", "layer inputs not scaled",
       rescale("per_layer_model_projection", std::sqrt(32.0F))},
      {"gemma2", "no layer scalar",
       each_op<op::Scale>([](auto& op) { op.factor = std::max(op.factor, 1.0F); })},
      {"bert", "causal", causal},
      {"bert", "no positions", rescale("position_embeddings", 0)},
      {"bert", "no token types", rescale("token_type_embeddings", 0)},
      {"bert", "no biases", rescale("dense.bias", 0)},
      {"bert", "relu", each_op<op::Apply>([](auto& op) { op.function = Function::relu; })},
      {"bert+poolings", "prompt pooled",
       [](EncoderNetwork& network) { network.modules.include_prompt = true; }}};
  for (const std::string fixture : {"gemma1", "gemma2"}) {
    mistakes.insert(
        mistakes.end(),
        {{fixture, "causal", causal},
         {fixture, "window one short", set_radius(kRadius - 1)},
         {fixture, "window one long", set_radius(kRadius + 1)},
         {fixture, "window halved", set_radius(kRadius / 2)},
         {fixture, "window doubled", set_radius(2 * kRadius)},
         {fixture, "layer pattern shifted", each_op<op::Attention>([](auto& op) {
            const int radius = op.window.behind == kRadius ? Window::kUnbounded : kRadius;
            op.window = {radius, radius};
          })},
         {fixture, "silu", each_op<op::Activate>([](auto& op) { op.activation = kSilu; })},
         {fixture, "no rotation", skip<op::Rotate>("")},
         {fixture, "no eos", {}, [](auto& ids) { ids.pop_back(); }},
         {fixture, "doubled bos", {}, [](auto& ids) { ids.insert(ids.begin(), TokenId{ids[0]}); }},
         {fixture, "padding pooled", {}, [](auto& ids) { ids.resize(ids.size() + 3, 0); }}});
  }
  return mistakes;
}

class EncoderMistake : public ::testing::TestWithParam<Mistake> {};

TEST_P(EncoderMistake, BreaksTheBounds) {
  const Mistake& mistake = GetParam();
  const Fixture fixture(mistake.fixture);
  Embedder embedder = fixture.open("cpu", mistake.network);
  std::vector<Sequence> inputs = fixture.answers.inputs(embedder);
  for (Sequence& input : inputs) {
    if (!mistake.tokens) break;
    mistake.tokens(input.tokens);
    input = embedder.sequence_of(input.tokens);
  }
  const RowErrors errors = compare_rows(embed_together(embedder, inputs),
                                        fixture.answers.floats("vectors"), inputs.size());
  fmt::print("median row {:.1e}\n", errors.median);
  EXPECT_GT(errors.median, fixture.tuned_bound());
}

INSTANTIATE_TEST_SUITE_P(, EncoderMistake, ::testing::ValuesIn(all_mistakes()),
                         [](const auto& test) {
                           return test_name(test.param.fixture + " " + test.param.name);
                         });

}  // namespace
}  // namespace quern::testing
