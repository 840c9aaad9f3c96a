// quern-floats [INSTRUCTION_SET [WORD]]: times the CPU backend's float ops on one thread, at the
// shapes of Z-Image and Gemma 4's towers, as shares of that core's peak. WORD picks ops by name.
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <functional>
#include <string>
#include <vector>

#include "backends/cpu/backend.h"
#include "conformance/harness.h"
#include "floats/peak.h"

namespace quern::bench {
namespace {

using conformance::kBf16;
using conformance::Loaded;
using conformance::Scenario;

// An op and the peak take turns. The best of each counts, since on a shared host the core's other
// thread slows an op far more than it slows the peak.
constexpr size_t kLeastTurns = 8;
constexpr double kLeastSeconds = 1;

/// Traces a graph whose last op is to be timed, adds one step, and returns the op's operations.
using Workload = std::function<double(Scenario&)>;

Workload product(int tokens, int inputs, int outputs) {
  return [=](Scenario& scenario) {
    linear(scenario.input(inputs), scenario.layer(kBf16, outputs, inputs));
    scenario.add_packed({tokens});
    return 2.0 * tokens * inputs * outputs;
  };
}

Workload gated_product(int tokens, int inputs, int outputs) {
  return [=](Scenario& scenario) {
    const Tensor x = scenario.input(inputs);
    const Tensor gate = linear(x, scenario.layer(kBf16, outputs, inputs));
    glu(gate, linear(x, scenario.layer(kBf16, outputs, inputs)));
    scenario.add_packed({tokens});
    return 4.0 * tokens * inputs * outputs;
  };
}

Workload full_attention(int tokens, int heads, int size) {
  return [=](Scenario& scenario) {
    const auto input = [&] { return scenario.input(heads * size); };
    attention(input(), input(), input(),
              {.head_size = size, .window = {Window::kUnbounded, Window::kUnbounded}});
    scenario.add_packed({tokens});
    return 4.0 * tokens * tokens * heads * size;
  };
}

Workload picture_filter(int side, int taps, int inputs, int outputs) {
  return [=](Scenario& scenario) {
    filter(scenario.picture({side, side}, inputs, side * side),
           scenario.layer(kBf16, outputs, taps * taps * inputs));
    scenario.add_packed({side * side});
    return 2.0 * side * side * taps * taps * inputs * outputs;
  };
}

// Three by three taps, which halve the lines and the columns.
Workload strip_convolution(int tokens, int lines, int columns, int inputs, int outputs) {
  return [=](Scenario& scenario) {
    convolve(scenario.input(lines * columns * inputs), scenario.random.taps(9 * inputs, outputs),
             {{lines, 3, 2, 1}, {columns, 3, 2, 1}});
    scenario.add_packed({tokens});
    return 2.0 * tokens * lines * columns / 4 * 9 * inputs * outputs;
  };
}

std::vector<std::pair<std::string, Workload>> workloads() {
  return {{"Z-Image: Linear, 3840 to 3840", product(1056, 3840, 3840)},
          {"Z-Image: gated Linear, 3840 to 10240", gated_product(288, 3840, 10240)},
          {"Z-Image: Linear, 10240 to 3840", product(288, 10240, 3840)},
          {"Z-Image: Attention, 4224 tokens, heads of 128", full_attention(4224, 2, 128)},
          {"VAE: Filter, 512 channels", picture_filter(48, 3, 512, 512)},
          {"VAE: Filter, 256 channels", picture_filter(96, 3, 256, 256)},
          {"VAE: Filter, 128 channels", picture_filter(192, 3, 128, 128)},
          {"VAE: Filter of one tap, 512 to 256", picture_filter(192, 1, 512, 256)},
          {"VAE: Filter, 128 channels to 3", picture_filter(192, 3, 128, 3)},
          {"VAE: Attention, 4096 tokens, a head of 512", full_attention(4096, 1, 512)},
          {"Vision: Linear, 768 to 768", product(2520, 768, 768)},
          {"Vision: gated Linear, 768 to 3072", gated_product(2520, 768, 3072)},
          {"Vision: Linear, 3072 to 768", product(2520, 3072, 768)},
          {"Vision: Linear, 4304 to 1152", product(2520, 4304, 1152)},
          {"Vision: Attention, 2520 tokens, heads of 64", full_attention(2520, 4, 64)},
          {"Vision: Attention, 2520 tokens, heads of 72", full_attention(2520, 4, 72)},
          {"Audio: Linear, 1024 to 4096", product(750, 1024, 4096)},
          {"Audio: Linear, 4096 to 1024", product(750, 4096, 1024)},
          {"Audio: Convolve, 1 channel to 128", strip_convolution(750, 4, 128, 1, 128)},
          {"Audio: Convolve, 128 channels to 32", strip_convolution(750, 2, 64, 128, 32)},
          {"EmbeddingGemma: Attention, 512 tokens, heads of 256", full_attention(512, 3, 256)}};
}

// Of the processor, so that other programs disturb the figures less.
double seconds_used() {
  return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

/// `work` returns its operations.
double gigaflops(const std::function<double()>& work) {
  const double start = seconds_used();
  const double operations = work();
  return operations / (seconds_used() - start) / 1e9;
}

void report(const std::string& instruction_set, const std::string& name, const Workload& workload) {
  Scenario scenario;
  scenario.graph.whole_sequences = true;
  const double operations = workload(scenario);
  scenario.drop_unchecked_steps();
  const auto backend = open_cpu_backend({.threads = 1}, instruction_set);
  Loaded loaded(*backend, scenario);
  const Batch& batch = scenario.steps[0].batch;
  const int last = static_cast<int>(loaded.program.plans[0].ops.size()) - 1;
  for (int op = 0; op < last; ++op) loaded.executor->run_op(0, op, batch);

  const auto run = [&] {
    loaded.executor->run_op(0, last, batch);
    return operations;
  };
  std::vector<double> peaks;
  std::vector<double> rates;
  const double end = seconds_used() + kLeastSeconds;
  while (rates.size() < kLeastTurns || seconds_used() < end) {
    peaks.push_back(gigaflops([&] { return multiply_and_add(instruction_set); }));
    rates.push_back(gigaflops(run));
  }
  const double peak = std::ranges::max(peaks);
  const double rate = std::ranges::max(rates);
  fmt::print("{:<52} {:7.1f} {:7.1f} {:5.0f}%\n", name, rate, peak, 100 * rate / peak);
}

}  // namespace
}  // namespace quern::bench

int main(int count, char** arguments) try {
  const std::string instruction_set = count > 1 ? arguments[1] : quern::cpu_instruction_sets()[0];
  const std::string word = count > 2 ? arguments[2] : "";
  fmt::print("{:<52} {:>7} {:>7} {:>6}\n", instruction_set, "GFLOP/s", "peak", "share");
  for (const auto& [name, workload] : quern::bench::workloads()) {
    if (name.find(word) != std::string::npos) quern::bench::report(instruction_set, name, workload);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "quern-floats: %s\n", error.what());
  return 1;
}
