// What a diffusion transformer asks of a backend: ports, modulation and large dense products.
#include <vector>

#include "conformance/device.h"
#include "conformance/networks.h"

namespace quern::conformance {
namespace {

using Form = Modulation::Form;

TEST_P(Conformance, SeveralPortsWithZerosBetweenTheirRows) {
  for (const int width : {100, 3840}) {
    Scenario scenario;
    const Tensor first = input(scenario.graph, width);
    const Tensor bytes = input(scenario.graph, width, Element::u8);
    const Tensor spliced = splice(scenario.input(width));
    condition(scenario.graph, 72);
    scenario.normed(first + spliced, width);
    scale(bytes, 0x1p-7F);
    scenario.add_steps({{65}, {65}, {1}});
    std::vector<Step>& steps = scenario.steps;
    scenario.supply_port(steps[0], 0, 0, 33);
    scenario.supply_port(steps[0], 0, 40, 25);
    scenario.supply_port(steps[0], 1, 20, 2);
    scenario.supply_port(steps[0], 2, 30, 35);
    scenario.supply_port(steps[0], 3, 0, 1);
    // Nothing of the step before may stay in the ports that this one leaves empty.
    scenario.supply_port(steps[1], 2, 1, 3);
    scenario.supply_port(steps[2], 1, 0, 1);
    scenario.supply_port(steps[2], 3, 0, 1);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, ModulationAloneAndBesideNormsAndSums) {
  for (const int width : {100, 256, 3840}) {
    Scenario scenario(67);
    const Tensor source = condition(scenario.graph, 4 * width);
    const auto normed = [&](Tensor x, int slice, Form form) {
      return modulate(scenario.normed(x, width), source, slice * width, form);
    };
    const Tensor x = scenario.input(width);
    apply(modulate(x, source, 3 * width, Form::tanh), Function::relu);
    apply(modulate(x, source, width, Form::one_plus), Function::relu);
    apply(normed(x, 2, Form::one_plus), Function::relu);
    const Tensor sum = x + normed(apply(scenario.input(width), Function::silu), 1, Form::tanh);
    apply(normed(sum, 2, Form::one_plus), Function::relu);
    scenario.normed(sum + normed(scenario.input(width), 3, Form::tanh), width);
    scenario.add_steps({{1}, {65}, {300}});
    for (Step& step : scenario.steps) scenario.supply(step, 0, 1);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, WholeStepsOfASmallDiffusionTransformer) {
  // About thirty roundings to bf16 lie on a path through its two blocks, and ten to int8.
  for (const auto& [type, noise] : {std::pair{Type::bf16, 0.010F}, {Type::q8_0, 0.021F}}) {
    Scenario scenario;
    set_up_small_diffusion(scenario, {type});
    EXPECT_EQ(check_steps(backend(), scenario, noise), "") << to_string({type});
    expect_conforms(scenario);
  }
}

enum class Product : uint8_t { plain, joined, gated };

struct LargeLinear {
  Product product;
  int tokens;
  int depth;
  int width;  // of all its matrices together
  bool biased;
};

// Neither the tokens nor the widths nor the depths are all whole tiles.
const std::vector<LargeLinear> kLargeLinears = {
    {Product::plain, 1030, 256, 3840, false}, {Product::plain, 2100, 144, 4008, true},
    {Product::plain, 1030, 1296, 520, false}, {Product::joined, 1030, 256, 3840, false},
    {Product::joined, 2100, 128, 4008, true}, {Product::gated, 2100, 128, 4096, false},
    {Product::gated, 1030, 272, 4016, true}};

void set_up(Scenario& scenario, const LargeLinear& shape) {
  const Tensor x = scenario.input(shape.depth);
  const auto project = [&](int rows) {
    return linear(x, scenario.layer(kBf16, rows, shape.depth, shape.biased));
  };
  std::vector<Tensor> results;
  if (shape.product == Product::gated) {
    const Tensor gate = project(shape.width / 2);
    results = {glu(gate, project(shape.width / 2))};
  } else {
    const int parts = shape.product == Product::joined ? 3 : 1;
    for (int part = 0; part < parts; ++part) results.push_back(project(shape.width / parts));
  }
  // The results go on, so that none is the graph's f32 output.
  for (const Tensor result : results) apply(result, Function::relu);
  scenario.add_steps({{shape.tokens}});
}

TEST_P(Conformance, LargeLinears) {
  for (const LargeLinear& shape : kLargeLinears) {
    Scenario scenario(499);
    set_up(scenario, shape);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, LargeLinearsThatAreDeep) {
  if (GetParam() != "cuda") GTEST_SKIP() << "only Hopper has a kernel for these alone";
  for (const LargeLinear& shape : {LargeLinear{Product::plain, 1030, 2056, 2408, true},
                                   {Product::joined, 1100, 2048, 2160, false},
                                   {Product::gated, 1030, 2112, 2064, true}}) {
    Scenario scenario(499);
    set_up(scenario, shape);
    expect_conforms(scenario);
  }
  Scenario scenario(499);
  const Tensor stream = scenario.input(2048);
  stream + linear(stream, scenario.layer(kBf16, 2048, 2048, false));
  scenario.add_steps({{1030}});
  expect_conforms(scenario);
}

TEST_P(Conformance, LargeLinearsInFp8) {
  if (GetParam() != "cuda") GTEST_SKIP() << "only Hopper's kernels multiply in 8-bit floats";
  open({.fp8 = true});
  for (const LargeLinear& shape : kLargeLinears) {
    Scenario scenario(499);
    set_up(scenario, shape);
    expect_conforms(scenario);
  }
  Scenario scenario(499);
  set_up(scenario, kLargeLinears[0]);
  EXPECT_NE(check_ops(backend(), {}, scenario, scenario), "") << "it is as exact as bf16";
}

}  // namespace
}  // namespace quern::conformance
