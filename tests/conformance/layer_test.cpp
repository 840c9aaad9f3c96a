// The shapes that Gemma 4's layers and towers give to Linear, and the fusions that they allow.
#include <vector>

#include "conformance/device.h"

namespace quern::conformance {
namespace {

const std::vector<Size> kBuckets = {{1, true}, {2, true}, {5, true}, {8, true}, {9}, {65}};

enum class Reader : uint8_t { plain, joined, gated, gating };

struct Junction {
  Reader reader = Reader::plain;
  bool scaled = false;
  bool normed = false;      // on the way into the reader
  bool read_later = false;  // the sum is also the next one's stream
};

// x + norm(branch), and what reads it. Each result goes on, so that none is the graph's f32 output.
void trace(Scenario& scenario, const Encoding& encoding, Tensor stream, Tensor branch,
           const Junction& junction) {
  const int width = stream.width();
  Tensor sum = stream + scenario.normed(branch, width);
  if (junction.scaled) sum = scale(sum, 0.6F);
  const Tensor x = junction.normed ? scenario.normed(sum, width) : sum;
  const auto project = [&](int rows) { return linear(x, scenario.layer(encoding, rows, width)); };
  const Tensor first = project(72);
  std::vector results = {first};
  if (junction.reader == Reader::joined) results = {first, project(40), project(40)};
  if (junction.reader == Reader::gated) results = {glu(first, project(72), kGelu)};
  if (junction.reader == Reader::gating) {
    const Tensor wider = apply(scenario.input(3 * 72), Function::tanh);
    results = {glu(first, wider, kGelu, 72)};
  }
  if (junction.read_later) results.push_back(sum + branch);
  for (const Tensor result : results) apply(result, Function::relu);
}

// The branch is what a backend keeps in its own precision, as it would a Linear's result.
void trace(Scenario& scenario, const Encoding& encoding, int width,
           const std::vector<Junction>& junctions) {
  const Tensor stream = scenario.input(width);
  const Tensor branch = scenario.input(width);
  for (const Junction& junction : junctions) {
    trace(scenario, encoding, stream, apply(branch, Function::silu), junction);
  }
}

// After attention, after the feed-forward layer, and after the per-layer input; and the head.
const std::vector<Junction> kJunctionsOfALayer = {{Reader::gated, false, true, true},
                                                  {Reader::gating, false, false, true},
                                                  {Reader::joined, true, true, true},
                                                  {Reader::plain, true, true, false}};

TEST_P(Conformance, NormedSumsInEveryForm) {
  for (const auto& [encoding, width] : {std::pair{kBf16, 200}, {{Type::q4_0}, 288}}) {
    for (const Reader reader : {Reader::plain, Reader::joined, Reader::gated, Reader::gating}) {
      std::vector<Junction> junctions(8);
      for (int form = 0; form < 8; ++form) {
        junctions[form] = {reader, (form & 1) != 0, (form & 2) != 0, (form & 4) != 0};
      }
      Scenario scenario(67);
      trace(scenario, encoding, width, junctions);
      scenario.add_steps(kBuckets);
      expect_conforms(scenario);
    }
  }
}

TEST_P(Conformance, NormedSumsOfAModelsWidth) {
  for (const int width : {2560, 3840, 5376}) {
    for (const Encoding& encoding : {kBf16, {Type::q4_0}, {Type::q4_k}, kMlx4}) {
      Scenario scenario(37);
      trace(scenario, encoding, width, kJunctionsOfALayer);
      scenario.add_steps({{1, true}, {2, true}, {5, true}, {8, true}, {17}});
      expect_conforms(scenario);
    }
  }
}

TEST_P(Conformance, NormedSumsOfManyTokens) {
  for (const Encoding& encoding : {kBf16, {Type::q4_0}}) {
    Scenario scenario;
    trace(scenario, encoding, 1536, kJunctionsOfALayer);
    scenario.add_steps({{33, true}, {300}});
    expect_conforms(scenario);
  }
}

// Enough outputs for many of a device's workers to need the sum, which only one may write.
TEST_P(Conformance, ANormedSumFeedsThousandsOfOutputs) {
  for (const Encoding& encoding : {Encoding{Type::q4_0}, {Type::q6_k}}) {
    Scenario scenario(37);
    const Tensor stream = scenario.input(2560);
    const Tensor sum = scale(stream + scenario.normed(scenario.input(2560), 2560), 0.6F);
    linear(scenario.normed(sum, 2560), scenario.layer(encoding, 3000, 2560));
    scenario.add_steps({{1, true}, {5, true}});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, NormedSumsThatNoLinearReads) {
  for (const auto& [width, run] : {std::pair{100, 100}, {2816, 2816}, {1280, 256}}) {
    Scenario scenario(67);
    const Tensor stream = scale(scenario.input(width), 1.5F);
    const Tensor inputs = scale(stream + scenario.normed(scenario.input(width), run), 0.7F);
    const Tensor dense = scenario.normed(inputs, width);
    const Tensor both = dense + scenario.normed(scenario.input(width), width);
    scenario.normed(inputs + scenario.normed(both, width), width);
    scenario.add_steps(kBuckets);
    expect_conforms(scenario);
  }
}

Tensor bounded(Scenario& scenario, Tensor x, const Encoding& encoding, int rows, Bounds bounds) {
  Dense layer = scenario.layer(encoding, rows, x.width(), bounds.low > -1);
  layer.bounds = bounds;
  return linear(x, layer);
}

TEST_P(Conformance, BoundsOfPlainJoinedGatedAndResidualLinears) {
  for (const Encoding& encoding : {kBf16, {Type::q8_0}}) {
    Scenario scenario;
    const auto project = [&](Tensor x, int rows, Bounds bounds) {
      return bounded(scenario, x, encoding, rows, bounds);
    };
    Tensor x = scenario.normed(scenario.input(160), 160);
    for (const Tensor joined :
         {project(x, 136, {-0.5F, 0.7F}), project(x, 40, {}), project(x, 17, {.high = -0.1F})}) {
      apply(joined, Function::relu);
    }
    x = scenario.input(160);
    const Tensor gate = project(x, 96, {-0.2F, 1});
    const Tensor hidden = glu(gate, project(x, 96, {-1.1F, 0.4F}), kGelu);
    const Tensor stream = x + project(hidden, 160, {-0.1F, 0.1F});
    project(clamp(stream, {-1, 1}), 100, {0.1F, 0.6F});
    scenario.add_steps(kBuckets);
    scenario.add_steps({{300}});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, ClampsAfterNormsAndActivations) {
  for (const Encoding& encoding : {kBf16, {Type::q8_0}}) {
    Scenario scenario;
    const Tensor sum = scenario.input(160) + scenario.normed(scenario.input(160), 160);
    for (const Tensor stream : {sum, scenario.input(160)}) {
      const Tensor x = clamp(scenario.normed(stream, 160), {-0.75F, 1.25F});
      const Tensor gate = bounded(scenario, x, encoding, 96, {-1, 1});
      const Tensor hidden = glu(gate, bounded(scenario, x, encoding, 96, {-1.5F, 1}), kGelu);
      apply(clamp(hidden, {-0.125F, 0.5F}), Function::relu);
    }
    scenario.add_steps(kBuckets);
    scenario.add_steps({{300}});
    expect_conforms(scenario);
  }
}

// More jobs than a GPU has multiprocessors, so that each hands several results to its storing
// warps.
TEST_P(Conformance, JoinedAndGatedLinearsOfThousandsOfRows) {
  for (const Encoding& encoding : {kBf16, {Type::q4_0}}) {
    Scenario scenario;
    const Tensor x = scenario.normed(scenario.input(96), 96);
    for (const Tensor joined : {bounded(scenario, x, encoding, 1032, {-0.5F, 0.75F}),
                                bounded(scenario, x, encoding, 264, {}),
                                bounded(scenario, x, encoding, 520, {-2, 0.25F})}) {
      apply(joined, Function::relu);
    }
    const Tensor gate = bounded(scenario, x, encoding, 904, {-0.5F, 1});
    const Tensor hidden = glu(gate, bounded(scenario, x, encoding, 904, {-1.5F, 1}), kGelu);
    apply(clamp(hidden, {-0.125F, 0.5F}), Function::relu);
    scenario.add_steps({{2470}});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, LinearsOfAPicturesPatches) {
  struct Case {
    int patches;
    int columns;
    int rows;
  };
  for (const auto& [patches, columns, rows] :
       {Case{2520, 768, 768}, {2394, 1152, 272}, {2394, 144, 1152}, {300, 4304, 144}}) {
    Scenario scenario;
    const Tensor x = clamp(scenario.input(columns), {-1.5F, 1.5F});
    apply(bounded(scenario, x, kBf16, rows, {-1.5F, 2}), Function::relu);
    scenario.add_steps({{patches}});
    expect_conforms(scenario);
  }
}

}  // namespace
}  // namespace quern::conformance
