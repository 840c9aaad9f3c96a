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

Tensor modulated_block(Scenario& scenario, const Encoding& encoding, Tensor x, Tensor time,
                       const Window& window) {
  constexpr int kSize = 128;
  const auto project = [&](Tensor in, int rows) {
    return linear(in, scenario.layer(encoding, rows, in.width()));
  };
  const Tensor factors = linear(time, scenario.layer(encoding, 4 * kWidth, time.width(), true));
  const auto normed = [&](Tensor in, int slice) {
    const auto form = slice % 2 == 0 ? Modulation::Form::one_plus : Modulation::Form::tanh;
    return modulate(scenario.normed(in, kWidth), factors, slice * kWidth, form);
  };
  const auto head = [&](Tensor in) {
    return scenario.rotated(scenario.normed(project(in, kWidth), kSize), kSize, {{16, 40}});
  };
  Tensor in = normed(x, 0);
  const Tensor query = head(in);
  const Tensor key = head(in);
  const Tensor mixed = attention(query, key, project(in, kWidth), {kSize, 0.06F, window});
  x = x + normed(project(mixed, kWidth), 1);
  in = normed(x, 2);
  const Tensor gate = project(in, 672);
  return x + normed(project(glu(gate, project(in, 672)), kWidth), 3);
}

}  // namespace

void trace_small_decoder(Scenario& scenario, const SmallModel& model) {
  const Encoding& encoding = model.encoding;
  const int head = model.head_size;
  const auto project = [&](Tensor x, int rows) {
    return linear(x, scenario.layer(encoding, rows, x.width(), true));
  };
  const auto attend = [&](Tensor stream, const Window& window) {
    const Tensor x = scenario.normed(stream, kWidth);
    const Tensor query = scenario.rotated(scenario.normed(project(x, 4 * head), head), head);
    const Tensor key = scenario.rotated(scenario.normed(project(x, 2 * head), head), head);
    const Tensor value = project(x, 2 * head);
    const AttentionOptions options{head, 0.08F, window, scenario.random.uniform(1, 4, 0, 2)};
    return stream + project(attention(query, key, value, options), kWidth);
  };
  const auto expert = [&] { return scenario.layer(encoding, kWidth, kWidth, true, 4); };

  Tensor stream = attend(scenario.input(kWidth), {model.behind, 0});
  Tensor x = scenario.normed(stream, kWidth);
  const Tensor gate = project(x, 512);
  stream = attend(stream + project(glu(gate, project(x, 512)), kWidth), {});
  x = scenario.normed(stream, kWidth);
  const Tensor scores = model.routed ? project(x, 4) : scenario.input(4);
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

void set_up_small_diffusion(Scenario& scenario, const Encoding& encoding) {
  Graph& graph = scenario.graph;
  graph.whole_sequences = true;
  Tensor x = splice(linear(input(graph, 64), scenario.layer(kBf16, kWidth, 64, true)));
  Tensor time = linear(condition(graph, 32), scenario.layer(kBf16, 64, 32, true));
  time = apply(time, Function::silu);
  x = modulated_block(scenario, encoding, x, time, {Window::kUnbounded, 0, true});
  x = modulated_block(scenario, encoding, x, time, {Window::kUnbounded, Window::kUnbounded});
  x = layer_norm(wanted_rows(x), scenario.random.uniform(1, kWidth, 0.6F, 1.4F), {}, 0.1F);
  x = modulate(x, linear(time, scenario.layer(kBf16, kWidth, 64)), 0, Modulation::Form::one_plus);
  linear(x, scenario.layer(kBf16, 64, kWidth, true));

  for (const auto& [patches, caption] : {std::pair{288, 32}, {35, 64}}) {
    Step& step = scenario.add_packed({patches + caption});
    step.batch.wanted.resize(patches);
    scenario.supply(step, 0, patches, true);
    scenario.supply_port(step, 1, patches, caption);
    scenario.supply_port(step, 2, 0, 1);
  }
  scenario.drop_unchecked_steps();
  scenario.place_tokens(100);
}

void set_up_small_autoencoder(Scenario& scenario) {
  constexpr Raster kLatent{6, 10};
  const auto rows = static_cast<int>(kLatent.pixels());
  scenario.graph.whole_sequences = true;
  const auto filtered = [&](const Planes& x, int channels, int taps = 3, int stride = 1) {
    return filter(x, scenario.layer(kBf16, channels, taps * taps * x.channels(), true), stride);
  };
  const auto activated = [&](const Planes& x) {
    return x.with(apply(scenario.normed(x, 32).values, Function::silu));
  };
  const auto project = [&](Tensor x) { return linear(x, scenario.layer(kBf16, 128, 128, true)); };

  const Raster raster{2 * kLatent.height, 2 * kLatent.width};
  Planes x = filtered(filtered({input(scenario.graph, 4 * 3), rows, raster}, 64), 64, 3, 2);
  const Planes branch = filtered(activated(filtered(activated(x), 128)), 128);
  x = branch.with(filtered(x, 128, 1).values + branch.values);
  const Tensor in = scenario.normed(x, 32).values;
  const Tensor query = project(in);
  const Tensor key = project(in);
  const AttentionOptions options{128, 0.06F, {Window::kUnbounded, Window::kUnbounded}};
  x = x.with(x.values + project(attention(query, key, project(in), options)));
  filtered(activated(filtered(enlarge(x), 64)), 16);

  scenario.supply(scenario.add_packed({rows}), 0, rows);
  scenario.drop_unchecked_steps();
}

}  // namespace quern::conformance
