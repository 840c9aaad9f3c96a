#include "conformance/networks.h"

#include <utility>
#include <vector>

namespace quern::conformance {
namespace {

constexpr int kWidth = 256;
constexpr int kHead = 64;
constexpr int kTowerGrid = 20;

void trace_small_tower(Scenario& scenario) {
  Graph& graph = scenario.graph;
  Random& random = scenario.random;
  graph.whole_sequences = true;
  const auto project = [&](Tensor x) {
    Dense layer = scenario.layer({Type::bf16}, kWidth, x.width(), true);
    layer.bounds = {-1.5F, 2};
    return linear(clamp(x, {-2.5F, 2}), layer);
  };
  const auto gain = [&] { return random.uniform(1, kWidth, 0.6F, 1.4F); };
  const auto head = [&](Tensor x) { return scenario.rotated(x, kHead, {{16, 32}}); };

  Tensor x = input(graph, 96, Element::u8);
  x = affine(x, random.uniform(1, 96, 0.007F, 0.008F), random.uniform(1, 96, -1, -0.9F));
  x = project(convolve(x, random.taps(9 * 3, 8), {{4, 3, 2, 1}, {8, 3, 2, 1}}));
  x = x + embed(graph, random.matrix({Type::bf16}, kTowerGrid, kWidth), {.axis = 1});
  AttentionOptions options{kHead, 0.08F, {Window::kUnbounded, Window::kUnbounded}};
  for (int layer = 0; layer < 2; ++layer) {
    const Tensor in = layer_norm(x, gain(), {}, 0.1F);
    const Tensor query = head(project(in));
    const Tensor key = head(project(in));
    x = x + project(attention(query, key, project(in), options));
    options = {kHead, 0.08F, {4, 0}, {}, random.uniform(1, 5 * kWidth, -1, 1), 2};
  }
  const Tensor opened = apply(project(x), Function::sigmoid);
  x = convolve(x * opened, random.taps(5, kWidth), {{1, 5, 1, 4}, {}, true});
  pool(apply(x, Function::gelu), {Pooling::mean, Pooling::max});
}

}  // namespace

void trace_small_model(Scenario& scenario, const Encoding& encoding) {
  const auto project = [&](Tensor x, int rows) {
    return linear(x, scenario.layer(encoding, rows, x.width(), true));
  };
  const auto attend = [&](Tensor stream, const Window& window) {
    const Tensor x = scenario.normed(stream, kWidth);
    const Tensor query = scenario.rotated(scenario.normed(project(x, kWidth), kHead), kHead);
    const Tensor key = scenario.rotated(scenario.normed(project(x, 128), kHead), kHead);
    const Tensor value = project(x, 128);
    const AttentionOptions options{kHead, 0.08F, window, scenario.random.uniform(1, 4, 0, 2)};
    return stream + project(attention(query, key, value, options), kWidth);
  };
  const auto expert = [&] { return scenario.layer(encoding, kWidth, kWidth, true, 4); };

  Tensor stream = attend(scenario.input(kWidth), {15, 0});
  Tensor x = scenario.normed(stream, kWidth);
  const Tensor gate = project(x, 512);
  stream = attend(stream + project(glu(gate, project(x, 512)), kWidth), {});
  const Tensor scores = scenario.input(4);
  x = scenario.normed(stream, kWidth);
  stream = stream + experts(x, scores, {expert(), expert(), expert(), 2});
  project(scenario.normed(wanted_rows(stream), kWidth), scenario.nan_token());
}

void trace_small_gemma(Scenario& scenario, const Encoding& encoding) {
  const auto project = [&](Tensor x, int rows) {
    return linear(x, scenario.layer(encoding, rows, x.width()));
  };
  const auto norm = [&](Tensor x) { return scenario.normed(x, kWidth); };
  const auto head = [&](Tensor x) { return scenario.rotated(scenario.normed(x, kHead), kHead); };
  const Weight tables = scenario.random.matrix(encoding, scenario.nan_token() + 1, 3 * kWidth);
  const auto own_inputs = [&](Tensor x, int first, int layers) {
    const Weight table = slice_columns(tables, first * kWidth, layers * kWidth);
    return scale(embed(scenario.graph, table, {.rows = x.rows(), .mapped = true}), 24);
  };

  Tensor x = splice(scenario.input(kWidth));
  Tensor own = own_inputs(x, 0, 1);
  std::vector<std::pair<Tensor, Tensor>> stored;
  for (int layer = 0; layer < 3; ++layer) {
    const Tensor in = norm(x);
    Tensor query = project(in, kWidth);
    if (layer < 2) {
      const Tensor key = project(in, kHead);
      const Tensor value = layer == 0 ? project(in, kHead) : key;
      stored.emplace_back(head(key), scenario.normed(value, kHead));
    }
    if (layer == 1) {
      query = wanted_rows(query);
      x = wanted_rows(x);
      own = own_inputs(x, 1, 2);
    }
    const auto [key, value] = stored[layer % 2];
    const Window window = layer == 1 ? Window{} : Window{15, 0, true};
    x = x + norm(project(attention(head(query), key, value, {kHead, 0.08F, window}), kWidth));
    const Tensor hidden = norm(x);
    const Tensor gate = project(hidden, 512);
    x = x + norm(project(glu(gate, project(hidden, 512), kGelu), kWidth));
    const Tensor gated = glu(project(x, kWidth), own, kGelu, layer / 2 * kWidth);
    x = scale(x + norm(project(gated, kWidth)), 0.6F);
  }
  soft_cap(project(norm(x), scenario.nan_token()), 3);
}

void set_up_small_tower(Scenario& scenario) {
  trace_small_tower(scenario);
  Step& step = scenario.add_packed({70, 3, 30});
  step.want({69, 72, 102});
  step.batch.pool_starts = {0, 70, 80};
  for (const Span& span : step.batch.spans) scenario.supply(step, span.first_row, span.count);
  scenario.drop_unchecked_steps();
  scenario.place_tokens(kTowerGrid);
}

}  // namespace quern::conformance
