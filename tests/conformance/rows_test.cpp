// The ops that read neither a packed matrix nor a cache.
#include <array>
#include <cmath>
#include <vector>

#include "conformance/device.h"

namespace quern::conformance {
namespace {

using Tokens = std::vector<int32_t>;

const std::vector<Size> kSizes = {{1, true}, {3, true}, {2}, {65}};

TEST_P(Conformance, NormOfRowsAndOfHeads) {
  for (const auto& [width, gain] :
       {std::pair{72, 72}, {2880, 2880}, {240, 80}, {1024, 512}, {96, 32}}) {
    Scenario scenario;
    scenario.normed(scenario.normed(scenario.input(width), gain), gain);
    scenario.add_steps(kSizes);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, RotateAtLargePositions) {
  for (const int head : {32, 64, 80, 512}) {
    Scenario scenario;
    scenario.rotated(scenario.rotated(scenario.input(3 * head), head), head);
    scenario.add_steps(kSizes);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, ActivateAndAdd) {
  for (const int width : {1, 72, 100, 2880}) {
    Scenario scenario;
    const Tensor x = scenario.input(width);
    const Tensor y = scenario.input(width);
    // So sharp that the sigmoid's exponential overflows.
    const Tensor saturated = glu(y, x, {.sharpness = 90});
    glu(glu(x, y) + saturated, x, {.sharpness = 1.702F, .limit = 1, .up_offset = 1});
    scenario.add_steps(kSizes);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, GeluScaleAndCap) {
  for (const int width : {1, 100, 2880}) {
    Scenario scenario;
    const Tensor x = scenario.input(width);
    soft_cap(scale(glu(scale(x, 2), scenario.input(width), kGelu), -0.7F), 0.8F);
    // Far enough out for the exponential to overflow.
    soft_cap(scale(x, 4096), 2);
    scenario.add_steps(kSizes);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, NarrowToTheWantedRows) {
  for (const Tokens& wanted : {Tokens{64}, {0, 1, 33}, {2, 3, 5, 7, 11, 13, 17, 19}, {}}) {
    Scenario scenario;
    const Tensor x = wanted_rows(scenario.input(96));
    linear(scenario.normed(x, 96), scenario.layer({Type::q8_0}, 100, 96));
    scenario.add_steps({{65}, {3, true}});
    scenario.steps[0].want(wanted);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, EmbedAndRotateTheWantedRows) {
  for (const Tokens& wanted : {Tokens{64}, {0, 1, 33}, {}}) {
    Scenario scenario;
    const Weight table = scenario.random.matrix({Type::q8_0}, 199, 128);
    scenario.rotated(wanted_rows(scenario.rotated(scenario.input(128), 64)), 64);
    scenario.rotated(embed(scenario.graph, table, {.rows = Rows::wanted}), 64);
    scenario.add_steps({{65}, {3, true}});
    scenario.steps[0].want(wanted);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, EmbedAndRotateByCoordinates) {
  using Ends = std::array<int, 2>;
  for (const auto& [head, ends] :
       {std::pair{64, Ends{16, 32}}, {72, {18, 36}}, {128, {16, 40}}, {32, {0, 5}}}) {
    Scenario scenario;
    for (int axis = 0; axis < kAxes; ++axis) {
      embed(scenario.graph, scenario.random.matrix(kBf16, 300, head), {.axis = axis});
    }
    // The same frequencies by position, which a backend must not take for the same angles.
    const Tensor x = scenario.rotated(scenario.input(3 * head), head);
    scenario.rotated(wanted_rows(scenario.rotated(x, head, ends)), head, ends);
    scenario.add_steps({{65}, {65}, {2}, {3, true}});
    scenario.steps[1].want({1, 40, 64});
    scenario.place_tokens(300);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, SuppliedInput) {
  for (const Element element : {Element::f32, Element::u8}) {
    for (const int width : {1, 100, 768}) {
      Scenario scenario;
      scenario.normed(input(scenario.graph, width, element), width);
      for (const std::vector<int>& lengths : {std::vector{1}, {70, 1, 2}, {300, 9}}) {
        Step& step = scenario.add_packed(lengths);
        for (const Span& span : step.batch.spans) scenario.supply(step, span.first_row, span.count);
      }
      expect_conforms(scenario);
    }
  }
}

TEST_P(Conformance, SplicedRows) {
  for (const int width : {100, 2560}) {
    Scenario scenario;
    scenario.normed(splice(scenario.input(width)), width);
    scenario.add_steps({{65}, {1}, {9}, {3, true}});
    for (const auto& [first, count] : {std::pair{0, 2}, {5, 20}, {25, 1}, {60, 5}}) {
      scenario.supply(scenario.steps[0], first, count);
    }
    scenario.supply(scenario.steps[1], 0, 1);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, AffineAndLayerNorm) {
  for (const auto& [width, run] :
       {std::pair{72, 72}, {384, 384}, {6912, 6912}, {1024, 32}, {2048, 128}, {3, 1}}) {
    Scenario scenario;
    const auto around = [&](float middle) {
      return scenario.random.uniform(1, run, middle - 0.4F, middle + 0.4F);
    };
    const Tensor x = scenario.input(width);
    affine(layer_norm(affine(x, around(1)), around(1), {}, 0.1F), around(1), around(0));
    // A mean far larger than the spread.
    layer_norm(affine(x, around(1), around(8)), around(1), around(0), 0.1F);
    scenario.add_steps(kSizes);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, FunctionsClampAndMultiply) {
  for (const int width : {1, 100, 1536}) {
    Scenario scenario;
    const Tensor x = scenario.input(width);
    // The last is far enough out for exponentials to overflow.
    for (const Tensor input : {x, scale(x, 4), scale(x, 4096)}) {
      for (const Function function :
           {Function::relu, Function::silu, Function::sigmoid, Function::tanh, Function::gelu}) {
        apply(input, function);
      }
    }
    clamp(clamp(x, {-0.5F, 1.25F}) * scenario.input(width), {.high = 0.3F});
    scenario.add_steps(kSizes);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, BoundsAndPoolsKeepANan) {
  using Trace = Tensor (*)(Scenario&, Tensor);
  const Trace traces[] = {
      [](Scenario&, Tensor x) { return clamp(x, {-1, 1}); },
      [](Scenario&, Tensor x) { return apply(x, Function::relu); },
      [](Scenario&, Tensor x) { return pool(x, {Pooling::max, Pooling::mean}); },
      [](Scenario& scenario, Tensor x) {
        return linear(x, {scenario.random.matrix(kBf16, 64, 64), {}, {-1, 1}});
      }};
  for (const Trace trace : traces) {
    Scenario scenario;
    const Tensor result = trace(scenario, scenario.input(64));
    Step& step = scenario.add_packed({3});
    step.batch.tokens[1] = scenario.nan_token();
    step.want({0, 2});
    step.batch.pool_starts = {0, 0};
    const std::vector<float> rows = Loaded(backend(), scenario).run(step);
    for (int i = 0; i < 2 * result.width(); ++i) {
      ASSERT_EQ(std::isnan(rows[i]), i >= result.width()) << "op " << scenario.graph.ops[1].index();
    }
  }
}

TEST_P(Conformance, ActivateAgainstSomeColumnsOfAWiderValue) {
  for (const auto& [width, column] : {std::pair{256, 512}, {100, 0}, {100, 37}, {1, 767}}) {
    Scenario scenario;
    const Tensor up = scenario.input(768);
    glu(scenario.input(width), up, kGelu, column);
    scenario.add_steps(kSizes);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, PoolInEveryWay) {
  for (const int width : {1, 100, 768}) {
    Scenario scenario;
    const Tensor x = scenario.input(width);
    pool(scenario.normed(x, width), {Pooling::mean});
    pool(x, {Pooling::weighted_mean, Pooling::first, Pooling::max, Pooling::last, Pooling::mean,
             Pooling::root_mean});
    // Whole sequences, and one without its first tokens.
    Step& texts = scenario.add_packed({1, 700, 2, 40});
    texts.want({0, 700, 702, 742});
    texts.batch.pool_starts = {0, 1, 701, 710};
    // Every nine patches of a picture.
    Step& patches = scenario.add_packed({9 * 70});
    Tokens ends;
    for (int start = 0; start < 9 * 70; start += 9) {
      patches.batch.pool_starts.push_back(start);
      ends.push_back(start + 8);
    }
    patches.want(ends);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, ConvolveEachSequenceByItself) {
  struct Case {
    StripKernel kernel;
    int inputs;
    int outputs;
  };
  const Case cases[] = {{{{4, 3, 2, 1}, {128, 3, 2, 1}}, 1, 128},  // Gemma 4's three
                        {{{2, 3, 2, 1}, {64, 3, 2, 1}}, 128, 32},
                        {{{1, 5, 1, 4}, {}, true}, 1024, 1024},
                        {{{3, 5, 1, 1}, {6, 2, 3, 0}}, 5, 19},
                        {{{2, 3, 2, 0}, {5, 3, 1, 1}, true}, 37, 37}};
  for (const auto& [kernel, inputs, outputs] : cases) {
    Scenario scenario(67);
    scenario.graph.whole_sequences = true;
    const int terms = kernel.lines.taps * kernel.columns.taps * (kernel.depthwise ? 1 : inputs);
    const Tensor x = scenario.input(kernel.lines.size * kernel.columns.size * inputs);
    scale(convolve(x, scenario.random.taps(terms, outputs), kernel), 2);
    scenario.add_packed({1});
    scenario.add_packed({33, 1, 2, 7});
    expect_conforms(scenario);
  }
}

}  // namespace
}  // namespace quern::conformance
