// What the CPU backend promises beyond conformance.
#include "backends/cpu/backend.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>

#include "conformance/harness.h"
#include "conformance/networks.h"
#include "support/allocations.h"
#include "support/errors.h"

namespace quern::conformance {
namespace {

void expect_no_allocation(const Scenario& scenario) {
  const auto backend = open_cpu_backend({.threads = 2});
  const Loaded loaded(*backend, scenario);
  const int64_t before = testing::allocations();
  ASSERT_GT(before, 0);
  for (const Step& step : scenario.steps) loaded.executor->submit(loaded.plan_of(step), step.batch);
  EXPECT_EQ(testing::allocations(), before);
}

TEST(CpuBackend, AStepAllocatesNothing) {
  for (const auto trace : {trace_small_model, trace_small_gemma}) {
    Scenario scenario;
    trace(scenario, {Type::q4_k});
    scenario.add_sequences({{0, 700}, {{130, 7}, {1, 1}, {0, 1}}});
    expect_no_allocation(scenario);
  }
  Scenario tower;
  set_up_small_tower(tower);
  expect_no_allocation(tower);
  Scenario diffusion;
  set_up_small_diffusion(diffusion, kBf16);
  expect_no_allocation(diffusion);
  Scenario autoencoder;
  set_up_small_autoencoder(autoencoder);
  expect_no_allocation(autoencoder);
}

void expect_same_bits_on_any_threads(const Scenario& scenario) {
  const auto one = open_cpu_backend({.threads = 1});
  const auto five = open_cpu_backend({.threads = 5});
  Loaded first(*one, scenario);
  Loaded second(*five, scenario);
  for (const Step& step : scenario.steps) {
    if (!step.checked) continue;
    EXPECT_TRUE(first.run(step) == second.run(step));
  }
}

TEST(CpuBackend, BitsDoNotDependOnTheThreadCount) {
  Scenario decoder;
  trace_small_model(decoder, {Type::q4_k});
  decoder.add_sequences({{0, 0}, {{530, 7}, {1, 1}}});
  expect_same_bits_on_any_threads(decoder);
  Scenario autoencoder;
  set_up_small_autoencoder(autoencoder);
  expect_same_bits_on_any_threads(autoencoder);
}

TEST(CpuBackend, MatricesStayPacked) {
  const auto backend = open_cpu_backend({});
  for (const Encoding& encoding : every_encoding()) {
    Scenario scenario(1);
    const Tensor x = scenario.input(2304);
    linear(x, scenario.layer(encoding, 64, x.width()));
    scenario.add_steps({{1}});
    const std::vector<Weight>& weights = scenario.graph.weights;
    const int64_t table = weights[0].bytes();
    EXPECT_LE(backend->footprint(Loaded(*backend, scenario).program).weights - table,
              weights[1].bytes() * 105 / 100)
        << to_string(encoding);
  }
}

TEST(CpuBackend, RoundingToInt8KeepsANanVisible) {
  for (const std::string& instruction_set : cpu_instruction_sets()) {
    Scenario scenario(1);
    std::vector<float> values(96, 1);
    values[37] = NAN;
    linear(scenario.input(96, values), scenario.layer({Type::q4_0}, 1, 96));
    scenario.add_steps({{1}});
    const auto backend = open_cpu_backend({}, instruction_set);
    EXPECT_TRUE(std::isnan(Loaded(*backend, scenario).run(scenario.steps[0])[0]))
        << instruction_set;
  }
}

TEST(CpuBackend, TheEnvironmentMayNameTheInstructionSet) {
  for (const std::string& instruction_set : cpu_instruction_sets()) {
    ::setenv("QUERN_CPU_ISA", instruction_set.c_str(), 1);
    EXPECT_THAT(open_cpu_backend({})->description(), ::testing::StartsWith(instruction_set + ","));
  }
  ::unsetenv("QUERN_CPU_ISA");
}

#ifdef __x86_64__
// The sanitizers' presets check this for a build for one machine.
TEST(CpuBackend, TakesBf16WhereTheProcessorHasIt) {
  EXPECT_EQ(cpu_instruction_sets().front() == "AVX512_BF16",
            __builtin_cpu_supports("avx512bf16") != 0);
}
#endif

TEST(CpuBackend, AnUnknownInstructionSetIsRefused) {
  EXPECT_THAT(testing::error_of([] { open_cpu_backend({}, "MMX"); }),
              ::testing::HasSubstr("this build and machine offer " + cpu_instruction_sets()[0]));
}

}  // namespace
}  // namespace quern::conformance
