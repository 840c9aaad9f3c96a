// Embed, Linear and Experts: the ops that read packed weights.
#include <cmath>
#include <vector>

#include "conformance/device.h"
#include "support/devices.h"
#include "support/errors.h"

namespace quern::conformance {
namespace {

class MatrixConformance : public Conformance {
  bool covers_quantized_products() const override { return true; }
};

INSTANTIATE_TEST_SUITE_P(, MatrixConformance, ::testing::ValuesIn(devices()), testing::device_name);

constexpr Glu kClamped{.sharpness = 1.702F, .limit = 1, .up_offset = 1};

const std::vector<Size> kFewSizes = {{1, true}, {3, true}, {9}, {65}};
const std::vector<Size> kManySizes = {{1, true},  {2, true},  {3, true}, {8, true}, {9, true},
                                      {33, true}, {64, true}, {1},       {2},       {8},
                                      {33},       {64},       {65},      {300}};

int fit(const Encoding& encoding, int columns) {
  return round_up(columns, block_size(encoding));
}

// A float matrix that its file stores as [columns, rows].
Weight transposed(Weight stored) {
  std::swap(stored.rows, stored.columns);
  stored.column_step = stored.rows;
  stored.codes.row_stride = block_bytes(stored.encoding.type);
  return stored;
}

// The ways in which loaders present a matrix without copying it.
std::vector<Weight> views(Random& random, const Encoding& encoding, int rows, int columns) {
  std::vector<Weight> weights = {slice_rows(random.matrix(encoding, 2 * rows, columns), 1, rows, 2),
                                 random.matrix(encoding, rows, columns)};
  weights.back().paired_head = 8;
  if (is_float(encoding.type))
    weights.push_back(transposed(random.matrix(encoding, columns, rows)));
  return weights;
}

TEST_P(MatrixConformance, EmbedOfEveryEncoding) {
  for (const Encoding& encoding : every_encoding()) {
    Scenario scenario(37);
    embed(scenario.graph, scenario.random.matrix(encoding, 37, fit(encoding, 288)));
    scenario.add_steps({{1, true}, {33}});
    expect_conforms(scenario);
  }
}

TEST_P(MatrixConformance, LinearOfEveryEncoding) {
  for (const Encoding& encoding : every_encoding()) {
    Scenario scenario;
    const int columns = fit(encoding, 608);
    linear(scenario.input(columns), scenario.layer(encoding, 100, columns, true));
    scenario.add_steps(kFewSizes);
    expect_conforms(scenario);
  }
}

TEST_P(MatrixConformance, StridedAndPairedViews) {
  for (const Encoding& encoding :
       {kBf16, {Type::f32}, {Type::q8_0}, {Type::q4_k}, {Type::mxfp4}, kMlx4}) {
    Random random;
    const int columns = fit(encoding, 96);
    for (const Weight& view : views(random, encoding, 72, columns)) {
      Scenario scenario(72);
      linear(scenario.input(columns), {view});
      embed(scenario.graph, view);
      scenario.add_steps({{2, true}, {33}});
      expect_conforms(scenario);
    }
  }
}

TEST_P(MatrixConformance, F32IsKeptOnRequest) {
  open({.threads = 2, .keep_f32 = true});
  Scenario scenario;
  embed(scenario.graph, scenario.random.matrix({Type::f32}, 199, 72));
  const Tensor x = scenario.input(72);
  const Tensor gate = linear(x, scenario.layer({Type::f32}, 40, 72));
  glu(gate, linear(x, scenario.layer({Type::f32}, 40, 72)));
  linear(scenario.input(328), scenario.layer({Type::f32}, 100, 328, true));
  scenario.add_steps(kFewSizes);
  expect_conforms(scenario);
}

TEST_P(MatrixConformance, LinearOfAwkwardShapes) {
  const std::vector<std::pair<int, int>> shapes = {{1, 32},   {1, 2880},  {17, 72},  {17, 2880},
                                                   {100, 96}, {1000, 32}, {64, 9216}};
  for (const Encoding& encoding :
       {kBf16, {Type::f16}, {Type::q8_0}, {Type::q4_0}, {Type::q6_k}, {Type::mxfp4}, kMlx4}) {
    for (const auto& [rows, wanted_columns] : shapes) {
      Scenario scenario(67);
      const int columns = fit(encoding, wanted_columns);
      linear(scenario.input(columns), scenario.layer(encoding, rows, columns));
      scenario.add_steps({{1, true}, {3, true}, {33}});
      expect_conforms(scenario);
    }
  }
}

TEST_P(MatrixConformance, LinearOfAwkwardTokenCounts) {
  for (const Encoding& encoding : {kBf16, {Type::q8_0}, {Type::q4_k}, {Type::mxfp4_gguf}}) {
    Scenario scenario;
    linear(scenario.input(256), scenario.layer(encoding, 136, 256, true));
    scenario.add_steps(kManySizes);
    scenario.add_steps({{1100}});
    expect_conforms(scenario);
  }
}

TEST_P(MatrixConformance, LinearOfAModelsWidth) {
  for (const Encoding& encoding : {kBf16, {Type::q8_0}}) {
    Scenario scenario;
    linear(scenario.normed(scenario.input(2880), 2880), scenario.layer(encoding, 1000, 2880, true));
    scenario.add_steps({{1, true}, {8, true}, {65}});
    expect_conforms(scenario);
  }
}

// Each form is followed by a Linear, so that its result is not the graph's f32 output.
class Forms {
 public:
  Forms(Scenario& scenario, const Encoding& encoding, bool normed, bool biased)
      : scenario_(scenario), encoding_(encoding), normed_(normed), biased_(biased) {}

  void joined(const Encoding& last) {
    const Tensor x = input();
    const std::vector outputs = {project(x, 136), project(x, 40),
                                 linear(x, scenario_.layer(last, 17, x.width(), biased_))};
    for (const Tensor output : outputs) consume(output);
  }
  void gated(const Glu& activation) {
    const Tensor x = input();
    const Tensor gate = project(x, 104);
    consume(glu(gate, project(x, 104), activation));
  }
  void residual() {
    const Tensor stream = scenario_.input(200);
    consume(scenario_.normed(stream + project(input(), 200), 200));
  }

 private:
  Tensor input() {
    const Tensor x = scenario_.input(256);
    return normed_ ? scenario_.normed(x, 256) : x;
  }
  Tensor project(Tensor x, int rows) {
    return linear(x, scenario_.layer(encoding_, rows, x.width(), biased_));
  }
  void consume(Tensor x) {
    if (x.width() % 8 == 0) linear(x, scenario_.layer(kBf16, 8, x.width()));
  }

  Scenario& scenario_;
  Encoding encoding_;
  bool normed_;
  bool biased_;
};

TEST_P(MatrixConformance, JoinedGatedNormedAndResidualLinears) {
  bool biased = false;
  for (const Encoding& encoding : {kBf16, {Type::q8_0}, {Type::q4_k}, {Type::mxfp4}, kMlx4}) {
    biased = !biased;
    for (const bool normed : {false, true}) {
      Scenario scenario(67);
      Forms forms(scenario, encoding, normed, biased != normed);
      forms.joined(encoding);
      forms.gated({});
      forms.gated(kClamped);
      forms.residual();
      scenario.add_steps({{1, true}, {3, true}, {9, true}, {2}, {65}});
      expect_conforms(scenario);
    }
  }
}

TEST_P(MatrixConformance, LinearsOfOneInputInDifferentEncodings) {
  for (const Encoding& other : {Encoding{Type::q6_k}, kBf16}) {
    Scenario scenario;
    Forms(scenario, {Type::q4_k}, true, false).joined(other);
    const Tensor x = scenario.input(256);
    const Tensor gate = linear(x, scenario.layer({Type::q4_k}, 100, 256));
    glu(gate, linear(x, scenario.layer(other, 100, 256)));
    scenario.add_steps(kFewSizes);
    expect_conforms(scenario);
  }
}

TEST_P(MatrixConformance, OneWrongWeightIsNoticed) {
  constexpr int kColumns = 2880;
  const auto trace = [](Scenario& scenario, float error) {
    std::vector<float> weights = unpack(scenario.random.matrix(kBf16, 17, kColumns));
    weights.back() += error;
    linear(scenario.input(kColumns), {bf16_weight(17, weights)});
    scenario.add_steps({{9}});
  };
  Scenario wrong(9);
  Scenario right(9);
  trace(wrong, 1 / std::sqrt(float{kColumns}));  // a typical weight
  trace(right, 0);
  expect_departs(wrong, right);
}

struct Mixture {
  Encoding encoding;
  int experts = 0;
  int active = 0;
  int width = 0;
  int hidden = 0;
  bool like_gpt_oss = false;  // biases, clamps, and gate and up as alternate rows of one tensor
  bool in_a_block = false;    // after a norm and before a residual sum
};

// Expert 1 is nearly always chosen and every third is never; whole quarters make ties common.
Tensor skewed_scores(Scenario& scenario, int experts) {
  std::vector<float> scores(scenario.nan_token() * experts);
  for (size_t i = 0; i < scores.size(); ++i) {
    const size_t expert = i % experts;
    const int favour = expert == 1 ? 9 : (expert % 3 == 2 ? -40 : 0);
    scores[i] = static_cast<float>(scenario.random.below(12) + favour) / 4;
  }
  return scenario.input(experts, scores);
}

Dense alternate_rows(Random& random, const Weight& both, int first) {
  const auto rows = static_cast<int>(both.rows / 2);
  return {slice_rows(both, first, rows, 2),
          random.uniform(static_cast<int>(both.matrices), rows, -0.5F, 0.5F)};
}

void trace(Scenario& scenario, const Mixture& mixture) {
  const auto layer = [&](int rows, int columns) {
    return scenario.layer(mixture.encoding, rows, columns, mixture.like_gpt_oss, mixture.experts);
  };
  ExpertLayers layers{.down = layer(mixture.width, mixture.hidden), .active = mixture.active};
  if (mixture.like_gpt_oss) {
    const Weight both = layer(2 * mixture.hidden, mixture.width).weight;
    layers.gate = alternate_rows(scenario.random, both, 0);
    layers.up = alternate_rows(scenario.random, both, 1);
    layers.activation = kClamped;
  } else {
    layers.gate = layer(mixture.hidden, mixture.width);
    layers.up = layer(mixture.hidden, mixture.width);
  }
  const Tensor x = scenario.input(mixture.width);
  const Tensor scores = skewed_scores(scenario, mixture.experts);
  if (mixture.in_a_block) {
    scenario.normed(x + experts(scenario.normed(x, x.width()), scores, layers), x.width());
  } else {
    experts(x, scores, layers);
  }
}

TEST_P(MatrixConformance, Experts) {
  const std::vector<Mixture> mixtures = {{{Type::mxfp4}, 32, 4, 288, 160, true, true},
                                         {{Type::mxfp4_gguf}, 128, 4, 96, 64, true},
                                         {{Type::mxfp4}, 4, 1, 2880, 96, false, true},
                                         {{Type::mxfp4_gguf}, 4, 2, 64, 2880},
                                         {kBf16, 8, 2, 72, 104, true, true},
                                         {{Type::f32}, 4, 4, 64, 32},
                                         {{Type::q4_k}, 5, 3, 256, 256, false, true},
                                         {kMlx4, 128, 8, 64, 64},
                                         {{Type::q8_0}, 6, 2, 96, 32, true}};
  for (const Mixture& mixture : mixtures) {
    Scenario scenario;
    trace(scenario, mixture);
    scenario.add_steps({{1, true}, {3, true}, {33, true}, {2}, {65}});
    expect_conforms(scenario);
  }
}

TEST_P(MatrixConformance, ExpertsOfManyTokens) {
  for (const Encoding& encoding : {Encoding{Type::mxfp4}, kBf16}) {
    Scenario scenario;
    trace(scenario, {encoding, 32, 4, 128, 96, true, true});
    scenario.add_steps({{300}, {1100}, {8, true}, {64, true}});
    expect_conforms(scenario);
  }
}

TEST_P(MatrixConformance, ExpertsOfAModelsSize) {
  Scenario scenario;
  trace(scenario, {{Type::mxfp4_gguf}, 4, 2, 2880, 2880, true, true});
  scenario.add_steps({{1, true}, {33}});
  expect_conforms(scenario);
}

TEST_P(MatrixConformance, ExpertsInDifferentEncodings) {
  Scenario scenario;
  const auto layer = [&](Type type) { return scenario.layer({type}, 256, 256, false, 4); };
  const Tensor x = scenario.input(256);
  experts(x, skewed_scores(scenario, 4),
          {layer(Type::q4_k), layer(Type::q4_k), layer(Type::q6_k), 2});
  scenario.add_steps(kFewSizes);
  expect_conforms(scenario);
}

TEST_P(MatrixConformance, ExpertsWithGeluAndScales) {
  Scenario scenario;
  const auto layer = [&] { return scenario.layer({Type::q4_0}, 96, 96, false, 16); };
  const Tensor x = scenario.input(96);
  experts(x, skewed_scores(scenario, 16),
          {layer(), layer(), layer(), 8, kGelu, scenario.random.uniform(1, 16, 0.5F, 2)});
  scenario.add_steps(kFewSizes);
  expect_conforms(scenario);
}

// CUDA keeps gate and up as one matrix.
TEST_P(MatrixConformance, ExpertsWithGateAndUpInDifferentEncodingsConformOrAreRefused) {
  Scenario scenario;
  const auto layer = [&](Type type) { return scenario.layer({type}, 256, 256, false, 4); };
  const Tensor x = scenario.input(256);
  experts(x, skewed_scores(scenario, 4),
          {layer(Type::q4_k), layer(Type::q6_k), layer(Type::q8_0), 2});
  scenario.add_steps(kFewSizes);
  if (!GetParam().starts_with("cuda")) return expect_conforms(scenario);
  const std::string error = testing::error_of([&] { expect_conforms(scenario); });
  EXPECT_NE(error.find("is Q4_K but"), std::string::npos) << error;
}

TEST_P(MatrixConformance, ExpertsScoredByARouter) {
  Scenario scenario;
  const Tensor stream = scenario.input(160);
  const Tensor x = scenario.normed(stream, 160);
  const Tensor scores = linear(x, scenario.layer({Type::f32}, 32, 160, true));
  const auto layer = [&] { return scenario.layer({Type::mxfp4}, 160, 160, true, 32); };
  scenario.normed(stream + experts(x, scores, {layer(), layer(), layer(), 4, kClamped}), 160);
  scenario.add_steps(kFewSizes);
  expect_conforms(scenario);
}

}  // namespace
}  // namespace quern::conformance
