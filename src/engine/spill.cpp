#include "engine/spill.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

#include "backends/cpu/backend.h"
#include "base/system.h"
#include "base/threads.h"
#include "graph/arena.h"
#include "graph/fusion.h"

namespace quern {
namespace {

// Typical rates, not measured ones, so that the same request meets the same kernels on every run.
constexpr double kCoreFlops = 150e9;   // of quantized products
constexpr double kUploadBytes = 20e9;  // a second, from a mapped file over 16 lanes of PCIe 4

std::vector<WeightId> matrices_of(const Op& op) {
  if (const auto* linear = std::get_if<op::Linear>(&op)) return {linear->projections[0].weight};
  if (const auto* experts = std::get_if<op::Experts>(&op))
    return {experts->gate.weight, experts->up.weight, experts->down.weight};
  return {};
}

bool is_attention(const Op& op) {
  return std::holds_alternative<op::Attention>(op);
}

// The `pick`th of `picks` that lie evenly among `count`. The layers between them keep the GPU busy
// while the next one's matrices come.
int spread(int pick, int picks, int count) {
  return (2 * pick + 1) * count / (2 * picks);
}

// A table that is also the output's matrix has to be on the GPU anyway.
void leave_tables_in_files(Graph& graph) {
  std::vector<bool> multiplied(graph.weights.size());
  for (const Op& op : graph.ops) {
    for (const WeightId matrix : matrices_of(op)) multiplied[matrix] = true;
  }
  for (Op& op : graph.ops) {
    auto* embed = std::get_if<op::Embed>(&op);
    if (embed != nullptr && !embed->axis && !multiplied[embed->table]) embed->mapped = true;
  }
}

struct Sides {
  std::vector<Op> gpu;
  std::vector<Op> cpu;
};

// Each run of the CPU's ops becomes one Handoff on the GPU. A value crosses at most once.
Sides separate(const Graph& graph, const std::vector<bool>& on_cpu) {
  std::vector<bool> gpu_reads(graph.values.size());
  for (size_t index = 0; index < graph.ops.size(); ++index) {
    if (on_cpu[index]) continue;
    for (const ValueId input : inputs_of(graph.ops[index])) gpu_reads[input] = true;
  }
  std::vector<bool> cpu_has(graph.values.size());
  Sides sides{.cpu = {op::Handoff{}}};
  for (size_t index = 0; index < graph.ops.size();) {
    if (!on_cpu[index]) {
      sides.gpu.push_back(graph.ops[index++]);
      continue;
    }
    const size_t opening = sides.cpu.size() - 1;
    op::Handoff handoff;
    for (; index < graph.ops.size() && on_cpu[index]; ++index) {
      const Op& op = sides.cpu.emplace_back(graph.ops[index]);
      for (const ValueId input : inputs_of(op)) {
        if (!cpu_has[input]) handoff.inputs.push_back(input);
        cpu_has[input] = true;
      }
      for (const ValueId output : outputs_of(op)) {
        if (gpu_reads[output]) handoff.outputs.push_back(output);
        cpu_has[output] = true;
      }
    }
    std::get<op::Handoff>(sides.cpu[opening]).outputs = handoff.inputs;
    sides.cpu.emplace_back(op::Handoff{.inputs = handoff.outputs});
    sides.gpu.emplace_back(std::move(handoff));
  }
  return sides;
}

// The whole graph decides which values are kept in f32.
Plan lower_part(const Graph& whole, std::vector<Op> ops, const Backend& backend,
                const Bucket& bucket) {
  Graph part = whole;
  part.ops = std::move(ops);
  Plan plan{.bucket = bucket, .ops = fuse(part, backend, bucket), .output = whole.output};
  assign_slots(whole, backend.activation_precision(), plan);
  return plan;
}

// So that a step of just that size is the largest to stay on the CPU.
void add_bucket(std::vector<Bucket>& buckets, int tokens) {
  const auto next = std::ranges::find_if(
      buckets, [&](const Bucket& bucket) { return !bucket.decode && bucket.tokens >= tokens; });
  if (next == buckets.end() || next->tokens == tokens) return;
  buckets.insert(next, {.tokens = tokens, .wanted = std::min(tokens, next->wanted)});
}

}  // namespace

std::string Spill::contents() const {
  std::vector<std::string> parts;
  const auto add = [&](int count, std::string_view before, std::string_view noun) {
    if (count > 0)
      parts.push_back(fmt::format("{}{} {}{}", before, count, noun, count > 1 ? "s" : ""));
  };
  add(expert_layers, "the experts of ", "layer");
  add(layers, "", "whole layer");
  add(caches, "the cache of ", "layer");
  if (parts.empty()) return "the embedding table";
  return fmt::format("{} ({})", fmt::join(parts, " and "),
                     format_bytes(footprint.weights + footprint.cache));
}

Spiller::Spiller(const Graph& graph, const Backend& gpu, const BackendOptions& options)
    : graph_(graph),
      gpu_(gpu),
      options_(options),
      cpu_(open_cpu_backend(options)),
      stretches_(1),
      caches_(graph.caches.size()) {
  for (int index = 0; index < std::ssize(graph.ops); ++index) {
    if (std::holds_alternative<op::Experts>(graph.ops[index])) experts_.push_back(index);
    if (is_attention(graph.ops[index])) stretches_.push_back({.first = index + 1});
    stretches_.back().end = index + 1;
  }
  std::iota(caches_.begin(), caches_.end(), 0);
  std::ranges::stable_sort(caches_, std::greater(), [&](int cache) {
    return graph.cache_groups[graph.caches[cache].group].behind;
  });
}

// The first stretch and the last hold the embedding and the output, and stay.
int Spiller::most_moves() const {
  return static_cast<int>(std::ssize(experts_) + std::max<int64_t>(std::ssize(stretches_) - 2, 0) +
                          std::ssize(caches_));
}

Spiller::Mask Spiller::choose(int moves, Spill& spill) const {
  const auto experts = static_cast<int>(experts_.size());
  const auto caches = static_cast<int>(caches_.size());
  const int layers = most_moves() - experts - caches;
  spill.expert_layers = std::min(moves, experts);
  spill.layers = std::min(moves - spill.expert_layers, layers);
  spill.caches = moves - spill.expert_layers - spill.layers;

  Mask on_cpu(graph_.ops.size());
  for (int pick = 0; pick < spill.expert_layers; ++pick)
    on_cpu[experts_[spread(pick, spill.expert_layers, experts)]] = true;
  for (int pick = 0; pick < spill.layers; ++pick) {
    const Stretch& stretch = stretches_[1 + spread(pick, spill.layers, layers)];
    for (int index = stretch.first; index < stretch.end; ++index)
      on_cpu[index] = !std::holds_alternative<op::Supply>(graph_.ops[index]);
  }
  const auto moved = std::span(caches_).first(spill.caches);
  for (size_t index = 0; index < on_cpu.size(); ++index) {
    if (const auto* attention = std::get_if<op::Attention>(&graph_.ops[index]))
      on_cpu[index] = std::ranges::count(moved, attention->cache) > 0;
  }
  return on_cpu;
}

// The tokens that the CPU multiplies in the time that its matrices would take to reach the GPU.
int Spiller::break_even(const Mask& on_cpu) const {
  const Batch token{.tokens = {0}, .spans = {{.count = 1}}, .wanted = {0}};
  double bytes = 0;
  double flops = 1;
  for (size_t index = 0; index < on_cpu.size(); ++index) {
    if (!on_cpu[index] || is_attention(graph_.ops[index])) continue;
    flops += cost_of(graph_, graph_.ops[index], token).flops;
    for (const WeightId matrix : matrices_of(graph_.ops[index]))
      bytes += static_cast<double>(graph_.weights[matrix].bytes());
  }
  const int threads = options_.threads > 0 ? options_.threads : default_thread_count();
  const double tokens = bytes / kUploadBytes * threads * kCoreFlops / flops;
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::clamp(tokens, 16.0, 1e6))));
}

std::vector<WeightId> Spiller::visitors(const Stretch& stretch, const Mask& on_cpu,
                                        const Bucket& bucket, int most_tokens) const {
  std::vector<WeightId> matrices;
  int rows = 0;
  for (int index = stretch.first; index < stretch.end; ++index) {
    if (!on_cpu[index]) continue;
    for (const WeightId matrix : matrices_of(graph_.ops[index])) {
      matrices.push_back(matrix);
      rows = std::max(rows, bucket.rows(graph_.values[inputs_of(graph_.ops[index])[0]].rows));
    }
  }
  if (bucket.decode || rows <= most_tokens) matrices.clear();
  return matrices;
}

Spill Spiller::divide(int moves, std::vector<Bucket> buckets, Program& program) const {
  Spill spill{.backend = cpu_};
  const Mask on_cpu = choose(moves, spill);
  program = {.graph = graph_};
  leave_tables_in_files(program.graph);
  const Graph& whole = program.graph;
  Graph& cpu_graph = spill.program.graph = whole;
  cpu_graph.ops = separate(whole, on_cpu).cpu;
  for (int rank = 0; rank < std::ssize(caches_); ++rank)
    (rank < spill.caches ? program.graph : cpu_graph).caches[caches_[rank]].elsewhere = true;

  // The two devices round differently, so the same bits in every step mean the same device.
  const int most_tokens = options_.batch_invariant ? Window::kUnbounded : break_even(on_cpu);
  add_bucket(buckets, most_tokens);
  for (const Bucket& bucket : buckets) {
    Mask staying = on_cpu;
    for (const Stretch& stretch : stretches_) {
      std::vector<WeightId> visit = visitors(stretch, on_cpu, bucket, most_tokens);
      if (visit.empty()) continue;
      std::fill(staying.begin() + stretch.first, staying.begin() + stretch.end, false);
      if (std::ranges::count(program.visits, visit) == 0)
        program.visits.push_back(std::move(visit));
      spill.most_tokens = most_tokens;
    }
    Sides sides = separate(whole, staying);
    program.plans.push_back(lower_part(whole, std::move(sides.gpu), gpu_, bucket));
    spill.program.plans.push_back(lower_part(cpu_graph, std::move(sides.cpu), *cpu_, bucket));
  }
  return spill;
}

}  // namespace quern
