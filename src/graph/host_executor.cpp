#include "graph/host_executor.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/page_buffer.h"
#include "base/stopwatch.h"
#include "base/system.h"
#include "base/threads.h"

namespace quern {
namespace {

template <typename Work>
double seconds_of(const Work& work) {
  const Stopwatch stopwatch;
  work();
  return stopwatch.seconds();
}

// Attention stores its keys even when no query is wanted.
Rows rows_of_work(const Graph& graph, const Op& op) {
  if (std::holds_alternative<op::Handoff>(op)) return Rows::tokens;
  const auto* attention = std::get_if<op::Attention>(&op);
  return attention != nullptr && attention->key ? Rows::tokens
                                                : graph.values[outputs_of(op)[0]].rows;
}

Odds odds_of(std::span<const float> logits, int32_t drawn, int alternatives) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const auto log_sum = static_cast<float>(std::log(sum));
  const auto entry = [&](int32_t token) {
    return Odds::Entry{token, logits[token] - largest - log_sum};
  };

  std::array<int32_t, Odds::kMostAlternatives> room{};
  const auto likeliest = std::span(room).first(std::min<size_t>(alternatives, logits.size()));
  std::ranges::partial_sort_copy(std::views::iota(0, static_cast<int32_t>(logits.size())),
                                 likeliest, [&](int32_t one, int32_t other) {
                                   return std::pair(logits[one], other) >
                                          std::pair(logits[other], one);
                                 });
  Odds odds{.drawn = entry(drawn)};
  std::ranges::transform(likeliest, odds.alternatives, entry);
  return odds;
}

}  // namespace

HostExecutor::HostExecutor(const Program& program)
    : program_(program),
      arena_(
          std::make_unique_for_overwrite<ArenaBlock[]>(program.arena_bytes() / Slot::kAlignment)) {
  for (const Plan& plan : program.plans) {
    auto& rows = op_rows_.emplace_back();
    for (const Op& op : plan.ops) rows.push_back(rows_of_work(program.graph, op));
    tokens_.reserve(plan.bucket.tokens);
    positions_.reserve(plan.bucket.tokens);
    sampled_.reserve(plan.bucket.wanted);
    odds_.reserve(plan.bucket.wanted);
  }
}

void HostExecutor::submit(int plan, const Batch& batch) {
  begin(batch);
  for (int op = 0; op < std::ssize(op_rows_[plan]); ++op) compute_if_needed(plan, op, batch);
  sample(plan, batch);
}

void HostExecutor::read(int plan, ValueId value, std::span<float> rows) {
  std::copy_n(data(plan, value), rows.size(), rows.begin());
}

void HostExecutor::write(int plan, ValueId value, std::span<const float> rows) {
  std::ranges::copy(rows, data(plan, value));
}

void HostExecutor::run_op(int plan, int op, const Batch& batch) {
  begin(batch);
  compute_if_needed(plan, op, batch);
}

std::vector<KernelTime> HostExecutor::profile(int plan, const Batch& batch) {
  begin(batch);
  const std::vector<Op>& ops = program_.plans[plan].ops;
  std::vector<KernelTime> times;
  times.reserve(ops.size() + 1);
  for (int op = 0; op < std::ssize(ops); ++op) {
    times.push_back({describe(program_.graph, ops[op]),
                     seconds_of([&] { compute_if_needed(plan, op, batch); }),
                     cost_of(program_.graph, ops[op], batch)});
  }
  times.push_back({"sample", seconds_of([&] { sample(plan, batch); })});
  return times;
}

int64_t HostExecutor::peak_bytes() const {
  return peak_host_memory();
}

float* HostExecutor::data(int plan, ValueId value) {
  return arena_[program_.plans[plan].slots[value].offset / Slot::kAlignment].values;
}

void HostExecutor::begin(const Batch& batch) {
  tokens_.clear();
  for (const int32_t token : batch.tokens) tokens_.push_back(resolve_token(token, sampled_.data()));
  positions_.resize(tokens_.size());
  for (const Span& span : batch.spans) {
    const auto first = positions_.begin() + span.first_row;
    std::iota(first, first + span.count, span.position);
  }
}

void HostExecutor::compute_if_needed(int plan, int op, const Batch& batch) {
  if (batch.rows(op_rows_[plan][op]) > 0) compute(plan, op, batch);
}

void HostExecutor::sample(int plan, const Batch& batch) {
  const ValueId output = program_.plans[plan].output;
  const size_t width = program_.graph.values[output].width;
  sampled_.clear();
  odds_.resize(batch.draws.size());
  for (const Draw& draw : batch.draws) {
    const std::span logits(data(plan, output) + sampled_.size() * width, width);
    const bool has_odds = draw.alternatives >= 0;
    if (has_odds) unadjusted_.assign(logits.begin(), logits.end());
    const int32_t token = sampler_.draw(logits, draw, batch.adjustments, batch.masks);
    if (has_odds && token != kNoToken) {
      odds_[sampled_.size()] = odds_of(unadjusted_, token, draw.alternatives);
    }
    sampled_.push_back(token);
  }
}

double measure_host_bandwidth(int threads) {
  constexpr size_t kWords = size_t{48} << 20;  // 384 MiB
  constexpr size_t kWordsInLine = 8;
  struct Walk {
    size_t streams;  // of each thread
    size_t words_ahead;
  };
  // One stream does not keep Ice Lake's prefetchers busy, and many get in the way of Zen's.
  constexpr Walk kMany{16, 128};
  constexpr Walk kOne{1, 512};
  const PageBuffer buffer((kWords + kOne.words_ahead) * sizeof(uint64_t));
  std::fill_n(buffer.data<uint64_t>(), kWords, 1);
  std::atomic<uint64_t> total = 0;  // keeps the reads from being optimized away
  double best = 0;
  for (int pass = 0; pass < 10; ++pass) {
    const Walk walk = pass % 2 == 0 ? kMany : kOne;
    const size_t stream_words = kWords / threads / walk.streams;
    const auto read_share = [&](int64_t share, int) {
      const uint64_t* first = buffer.data<uint64_t>() + share * walk.streams * stream_words;
      uint64_t sum = 0;
      for (size_t word = 0; word < stream_words; word += kWordsInLine) {
        for (size_t stream = 0; stream < walk.streams; ++stream) {
          const uint64_t* line = first + stream * stream_words + word;
          __builtin_prefetch(line + walk.words_ahead);
          sum += *line;
        }
      }
      total += sum;
    };
    best = std::max(best, sizeof(uint64_t) * kWords /
                              seconds_of([&] { parallel_for(threads, threads, read_share); }));
  }
  return best;
}

}  // namespace quern
