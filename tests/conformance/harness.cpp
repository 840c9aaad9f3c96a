#include "conformance/harness.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>
#include <tuple>

#include "backends/reference/backend.h"

namespace quern::conformance {
namespace {

using Floats = std::vector<float>;
using Values = std::vector<Floats>;  // by ValueId

// The standard deviation of the error that one rounding leaves, as a share of what is rounded.
constexpr float kF32Noise = 4e-6F;  // of a whole sum, or of a fast sine
constexpr float kBf16Noise = 0.0017F;
constexpr float kE4m3Noise = 16 * kBf16Noise;  // four bits fewer
constexpr float kInt8Noise = 0.006F;  // a block's largest value is about 2.6 times a typical one
// No honest element in a billion strays by more deviations than this.
constexpr float kDeviations = 6;

// An element may be off by kDeviations * noise * hypot(itself, the size of its neighbourhood).
struct Tolerance {
  float noise = 0;
  int run = 0;                       // columns in a neighbourhood; 0 is the whole row
  Floats least_size = {};            // for each row, where its own few columns would mislead
  const Floats* residual = nullptr;  // added exactly, so no part of the size
};

float root_mean_square(std::span<const float> values) {
  const double energy = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  return static_cast<float>(std::sqrt(energy / static_cast<double>(values.size())));
}

float bf16_roundings(int count) {
  return kBf16Noise * std::sqrt(static_cast<float>(count));
}

// What each op may round, by the design's rules: matrices and activations to bf16, and activations
// to int8 blocks where they meet quantized weights.
struct Allowance {
  Tolerance operator()(const op::Embed& embed) const {
    return {is_kept(embed.table) ? stored(embed.output) : kBf16Noise / 2};
  }

  Tolerance operator()(const op::Linear& linear) const {
    if (linear.sum && output == linear.sum->output) return (*this)(*linear.sum);
    const bool exact_input = !linear.norm && is_embedded(linear.input);
    Tolerance tolerance{bf16_roundings(exact_input ? 2 : 4)};
    if (exact_input && is_kept(linear.projections[0].weight)) {
      tolerance.noise = stored(linear.outputs[0]);
    }
    const auto quantized = [&](const Projection& each) { return is_quantized(each); };
    if (!exact_input && std::ranges::any_of(linear.projections, quantized)) {
      tolerance.noise = std::hypot(tolerance.noise, kInt8Noise);
    }
    if (options.fp8) tolerance.noise = std::hypot(tolerance.noise, kE4m3Noise, kE4m3Noise);
    // Gate and up each scale the other's error, and reach several times their typical size.
    if (linear.activation || linear.gating) tolerance.noise *= 2.5F;
    const std::span<const float> input = values[linear.input];
    const size_t width = graph.values[linear.input].width;
    for (size_t first = 0; first < input.size(); first += width) {
      tolerance.least_size.push_back(linear.norm ? 1
                                                 : root_mean_square(input.subspan(first, width)));
    }
    if (linear.residual) tolerance.residual = &values[*linear.residual];
    return tolerance;
  }

  Tolerance operator()(const op::Filter& filter) const {
    return {.noise = bf16_roundings(is_embedded(filter.input) ? 2 : 4),
            .least_size = Floats(plan.bucket.tokens, 1)};
  }

  Tolerance operator()(const op::Experts& experts) const {
    // Gate and up both feel the input's rounding, and their product has longer tails.
    const float blocks = is_quantized(experts.gate) || is_quantized(experts.down) ? kInt8Noise : 0;
    return {.noise = std::hypot(bf16_roundings(12), 2.5F * blocks),
            .residual = experts.residual ? &values[*experts.residual] : nullptr};
  }

  Tolerance operator()(const op::Attention& attention) const {
    // Queries, keys, probabilities, values and the output; scores spread by up to 1.5.
    const bool exact_keys =
        attention.key && is_embedded(*attention.key) && !attention.key_transform.rope;
    float noise = bf16_roundings(exact_keys ? 4 : 10);
    if (options.cache == CacheFormat::q8) noise = std::hypot(noise, 1.5F * kInt8Noise, kInt8Noise);
    return {noise, graph.caches[attention.cache].head_size};
  }

  Tolerance operator()(const op::Supply& supply) const {
    return {std::max(stored(output), stored(supply.rest.value_or(output)))};
  }

  Tolerance operator()(const op::Pool& pool) const {
    const bool rounds = plan.slots[pool.input].precision == Precision::bf16;
    return {.noise = rounds ? kBf16Noise : kF32Noise, .least_size = Floats(plan.bucket.wanted, 1)};
  }

  // Inputs are of about unit size, however small a sum or a saturated product comes out.
  Tolerance operator()(const auto& /*elementwise*/) const {
    const bool rounds = backend.activation_precision() == Precision::bf16;
    return {.noise = rounds ? bf16_roundings(2) : kF32Noise,
            .least_size = Floats(plan.bucket.tokens, 1)};
  }

  float stored(ValueId value) const {
    return plan.slots[value].precision == Precision::bf16 ? kBf16Noise / 2 : kF32Noise;
  }
  bool is_kept(WeightId weight) const {
    return options.keep_f32 && graph.weights[weight].encoding.type == Type::f32;
  }
  bool is_quantized(const Projection& projection) const {
    return !is_float(graph.weights[projection.weight].encoding.type);
  }
  // Scenarios embed values that need no rounding.
  bool is_embedded(ValueId value) const {
    return std::ranges::any_of(graph.ops, [&](const Op& op) {
      return std::holds_alternative<op::Embed>(op) && outputs_of(op)[0] == value;
    });
  }

  const Backend& backend;
  const BackendOptions& options;
  const Graph& graph;
  const Plan& plan;
  const Values& values;
  ValueId output;
};

std::string compare(const Floats& got, const Floats& expected, size_t width,
                    const Tolerance& tolerance) {
  const size_t run = tolerance.run == 0 ? width : tolerance.run;
  std::string first;
  size_t bad = 0;
  size_t last = 0;
  float worst = 0;
  Floats own(run);
  for (size_t start = 0; start < expected.size(); start += run) {
    for (size_t i = 0; i < run; ++i) {
      own[i] = expected[start + i] - (tolerance.residual ? (*tolerance.residual)[start + i] : 0);
    }
    const float least = tolerance.least_size.empty() ? 0 : tolerance.least_size[start / width];
    const float size = std::max(least, root_mean_square(own));
    for (size_t i = start; i < start + run; ++i) {
      const float bound =
          kDeviations * tolerance.noise * std::sqrt(size * size + expected[i] * expected[i]);
      const float error = std::abs(got[i] - expected[i]);
      if (error <= bound) continue;
      if (bad++ == 0) {
        first = fmt::format("row {}, column {} is {}, not {} within {:.2g}", i / width, i % width,
                            got[i], expected[i], bound);
      }
      last = i;
      worst = std::max(worst, error / bound);
    }
  }
  if (bad == 0) return {};
  return fmt::format(
      "{}; {} of {} x {} are bad ({} NaN), the last at row {}, column {}, the worst "
      "by {:.2f} bounds",
      first, bad, expected.size() / width, width,
      std::ranges::count_if(got, [](float x) { return std::isnan(x); }), last / width, last % width,
      worst);
}

std::string compare_bits(const Floats& first, const Floats& second, size_t width) {
  const auto bits = [](float value) { return read_as<uint32_t>(&value); };
  const auto [left, right] = std::ranges::mismatch(first, second, {}, bits, bits);
  if (left == first.end()) return {};
  const size_t at = left - first.begin();
  return fmt::format("row {}, column {} is {} in one run and {} in the next", at / width,
                     at % width, *left, *right);
}

std::string describe(const Step& step) {
  std::string text = fmt::format("{} tokens ({} wanted) in a {} bucket of {}; spans",
                                 step.batch.tokens.size(), step.batch.wanted.size(),
                                 step.bucket.decode ? "decode" : "prefill", step.bucket.tokens);
  for (const Span& span :
       std::span(step.batch.spans).first(std::min<size_t>(step.batch.spans.size(), 6))) {
    text += fmt::format(" {}@{}", span.count, span.position);
  }
  return text;
}

std::string describe(const Graph& graph, const Plan& plan, const Op& op) {
  std::string text = quern::describe(graph, op);
  const auto list = [&](const char* title, const std::vector<ValueId>& values) {
    for (const ValueId value : values) {
      text += fmt::format(", {} {} {}", title, graph.values[value].width,
                          plan.slots[value].precision == Precision::bf16 ? "bf16" : "f32");
    }
  };
  list("in", inputs_of(op));
  list("out", outputs_of(op));
  for (const WeightId id : weights_of(op)) {
    const Weight& weight = graph.weights[id];
    text += fmt::format(", {} [{}, {}, {}]", to_string(weight.encoding), weight.matrices,
                        weight.rows, weight.columns);
    if (weight.encoding.type == Type::affine) {
      text += fmt::format(" with {} scales", to_string({weight.encoding.scale_type}));
    }
  }
  if (const auto* attention = std::get_if<op::Attention>(&op)) {
    text += fmt::format(", heads of {}, window -{} +{}", graph.caches[attention->cache].head_size,
                        attention->window.behind, attention->window.ahead);
  }
  return text;
}

// Every value of a step, since the arena keeps each only while it is needed.
Values record(Loaded& reference, const Step& step) {
  const int plan = reference.plan_of(step);
  const std::vector<Op>& ops = reference.program.plans[plan].ops;
  Values values(reference.program.graph.values.size());
  for (int op = 0; op < std::ssize(ops); ++op) {
    reference.executor->run_op(plan, op, step.batch);
    for (const ValueId output : outputs_of(ops[op])) values[output] = reference.read(step, output);
  }
  return values;
}

Values run_poisoned(Loaded& loaded, const Step& step, int index, const Values& expected) {
  const int plan = loaded.plan_of(step);
  const Op& op = loaded.program.plans[plan].ops[index];
  for (const ValueId input : inputs_of(op)) loaded.write(step, input, expected[input]);
  for (const ValueId output : outputs_of(op)) loaded.write(step, output, {});
  loaded.executor->run_op(plan, index, step.batch);
  Values results(expected.size());
  for (const ValueId output : outputs_of(op)) results[output] = loaded.read(step, output);
  return results;
}

auto order(const Bucket& bucket) {
  return std::tuple(bucket.tokens, !bucket.decode, bucket.wanted);
}

void make_room(Capacity& capacity, const Step& step) {
  const Batch& batch = step.batch;
  const int spans = step.bucket.decode ? step.bucket.tokens : static_cast<int>(batch.spans.size());
  capacity.spans = std::max(capacity.spans, spans);
  capacity.adjustments = std::max(capacity.adjustments, static_cast<int>(batch.adjustments.size()));
  for (size_t group = 0; group < batch.page_tables.size(); ++group) {
    const std::vector<int32_t>& pages = batch.page_tables[group].pages;
    capacity.pages[group] = std::max(capacity.pages[group], std::ranges::max(pages) + 1);
    capacity.page_entries = std::max(capacity.page_entries, static_cast<int>(pages.size()));
  }
}

}  // namespace

Loaded::Loaded(const Backend& backend, const Scenario& scenario) : program{scenario.graph} {
  program.graph.output = static_cast<ValueId>(program.graph.values.size()) - 1;
  program.capacity.pages.resize(program.graph.cache_groups.size());
  std::vector<Bucket> buckets;
  for (const Step& step : scenario.steps) {
    make_room(program.capacity, step);
    const auto at = std::ranges::lower_bound(buckets, order(step.bucket), {}, order);
    if (at == buckets.end() || order(*at) != order(step.bucket)) buckets.insert(at, step.bucket);
  }
  program.plans = lower(program.graph, backend, buckets);
  executor = backend.load(program, {});
}

int Loaded::plan_of(const Step& step) const {
  const auto fits = [&](const Plan& plan) { return order(plan.bucket) == order(step.bucket); };
  return static_cast<int>(std::ranges::find_if(program.plans, fits) - program.plans.begin());
}

Floats Loaded::read(const Step& step, ValueId value) {
  const Value& shape = program.graph.values[value];
  Floats rows(int64_t{step.batch.rows(shape.rows)} * shape.width);
  if (!rows.empty()) executor->read(plan_of(step), value, rows);
  return rows;
}

void Loaded::write(const Step& step, ValueId value, Floats rows) {
  const Value& shape = program.graph.values[value];
  rows.resize(int64_t{step.bucket.rows(shape.rows)} * shape.width,
              std::numeric_limits<float>::quiet_NaN());
  executor->write(plan_of(step), value, rows);
}

Floats Loaded::run(const Step& step) {
  const int plan = plan_of(step);
  executor->submit(plan, step.batch);
  executor->collect();
  return read(step, program.plans[plan].output);
}

std::string check_ops(const Backend& backend, const BackendOptions& options,
                      const Scenario& scenario, const Scenario& expected) {
  const std::unique_ptr<Backend> reference_backend = open_reference_backend({});
  Loaded reference(*reference_backend, expected);
  Loaded loaded(backend, scenario);
  const Graph& graph = loaded.program.graph;
  for (const Step& step : scenario.steps) {
    const Values values = record(reference, step);
    const Plan& plan = loaded.program.plans[loaded.plan_of(step)];
    for (int index = 0; index < std::ssize(plan.ops); ++index) {
      const Values first = run_poisoned(loaded, step, index, values);
      if (!step.checked) continue;
      const Values second = run_poisoned(loaded, step, index, values);
      const Op& op = plan.ops[index];
      for (const ValueId output : outputs_of(op)) {
        const Tolerance tolerance =
            std::visit(Allowance{backend, options, graph, plan, values, output}, op);
        const int width = graph.values[output].width;
        std::string fault = compare(first[output], values[output], width, tolerance);
        if (fault.empty()) fault = compare_bits(first[output], second[output], width);
        if (fault.empty()) continue;
        return fmt::format("{} | {} | {}", describe(graph, plan, op), describe(step), fault);
      }
    }
  }
  return {};
}

std::string check_steps(const Backend& backend, const Scenario& scenario, float noise) {
  const std::unique_ptr<Backend> reference_backend = open_reference_backend({});
  Loaded reference(*reference_backend, scenario);
  Loaded first(backend, scenario);
  Loaded second(backend, scenario);
  const int width = scenario.graph.values.back().width;
  for (const Step& step : scenario.steps) {
    const Floats expected = reference.run(step);
    const Floats got = first.run(step);
    const Floats again = second.run(step);
    if (!step.checked) continue;
    std::string fault = compare(got, expected, width, {noise});
    if (fault.empty()) fault = compare_bits(got, again, width);
    if (!fault.empty()) return fmt::format("a whole step | {} | {}", describe(step), fault);
  }
  return {};
}

}  // namespace quern::conformance
