#include "engine/encoder.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "engine/memory_budget.h"

namespace quern {
namespace {

// A GPU picks kernels by a bucket's capacity, so buckets are close together.
constexpr int kSmallestBucket = 32;

int first_step_tokens(const Backend& backend, const EncoderWorkload& workload) {
  int tokens = workload.deterministic ? 0 : backend.encoder_step_tokens();
  if (workload.total && *workload.total < tokens) {
    tokens = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(*workload.total)));
  }
  return std::max({tokens, workload.longest, kSmallestBucket});
}

std::vector<Bucket> choose_buckets(int step_tokens, int tokens_per_result) {
  std::vector<Bucket> buckets;
  for (int64_t size = kSmallestBucket; size / 2 < step_tokens; size *= 2) {
    const int tokens = static_cast<int>(std::min<int64_t>(size, step_tokens));
    buckets.push_back({.tokens = tokens, .wanted = ceil_div(tokens, tokens_per_result)});
  }
  return buckets;
}

}  // namespace

Encoder::Encoder(Graph graph, const Backend& backend, const EncoderWorkload& workload)
    : backend_(backend), longest_(workload.longest), program_{.graph = std::move(graph)} {
  const MemoryBudget budget(backend, workload.memory);
  const auto needed = [&] { return footprint_.total() + workload.reserved; };
  const auto plan_steps = [&](int tokens) {
    plan(choose_buckets(tokens, workload.tokens_per_result),
         workload.deterministic ? 1 : tokens / kTokensPerSequence);
  };
  const int smallest_step = std::max(longest_, kSmallestBucket);
  plan_steps(first_step_tokens(backend, workload));
  while (needed() > budget.bytes() && step_tokens() > smallest_step) {
    plan_steps(std::max(step_tokens() / 2, smallest_step));
  }
  if (needed() <= budget.bytes()) return;
  budget.refuse(fmt::format("{} needs {} (weights {}, working space {} for {} tokens)",
                            workload.name, format_bytes(needed()), format_bytes(footprint_.weights),
                            format_bytes(footprint_.cache + footprint_.working), longest_));
}

Encoder::Encoder(Graph graph, const Backend& backend, const std::vector<int>& lengths)
    : backend_(backend), longest_(std::ranges::max(lengths)), program_{.graph = std::move(graph)} {
  std::vector<Bucket> buckets;
  for (const int length : std::set(lengths.begin(), lengths.end())) {
    buckets.push_back({.tokens = length});
  }
  plan(buckets, 1);
}

void Encoder::plan(std::span<const Bucket> buckets, int spans) {
  if (!program_.graph.whole_sequences) {
    fail(Fault::internal, "an encoder's graph was not traced for whole sequences");
  }
  program_.plans = lower(program_.graph, backend_, buckets);
  const int pages = step_tokens() / kPageSize + spans;
  program_.capacity = {.spans = spans,
                       .pages = std::vector(program_.graph.cache_groups.size(), pages),
                       .page_entries = pages};
  footprint_ = backend_.footprint(program_);
  batch_ = program_.roomy_batch();
}

int Encoder::output_rows(const Sequence& sequence) const {
  const bool narrows = program_.graph.values[program_.graph.output].rows == Rows::wanted;
  return narrows ? static_cast<int>(sequence.results.size()) : sequence.length();
}

Executor& Encoder::load(const Progress& progress) {
  if (!executor_) executor_ = backend_.load(program_, progress);
  return *executor_;
}

// `meanwhile` runs while the device works, may pack the next step, and says where the rows go.
template <typename Meanwhile>
void Encoder::run_packed(const Meanwhile& meanwhile) {
  const int plan = program_.plan_for(batch_);
  executor_->submit(plan, batch_);
  const std::span<float> rows = meanwhile();
  executor_->collect();
  executor_->read(plan, program_.plans[plan].output, rows);
}

void Encoder::run(std::span<const Sequence> sequences, std::span<float> output) {
  int64_t rows = 0;
  for (const Sequence& sequence : sequences) {
    check(sequence);
    rows += output_rows(sequence);
  }
  if (rows * width() != std::ssize(output)) {
    fail(Fault::internal, "{} rows of {} do not fill {} numbers", rows, width(), output.size());
  }
  if (sequences.empty()) return;
  load();
  const Rows kind = program_.graph.values[program_.graph.output].rows;
  pack(sequences);
  while (!sequences.empty()) {
    run_packed([&] {
      const auto filled = output.first(static_cast<size_t>(batch_.rows(kind)) * width());
      output = output.subspan(filled.size());
      sequences = sequences.subspan(batch_.spans.size());
      pack(sequences);
      return filled;
    });
  }
}

std::vector<float> Encoder::run(const Sequence& sequence) {
  load();
  pack({&sequence, 1});
  std::vector<float> rows;
  run_packed([&] {
    rows.resize(static_cast<size_t>(output_rows(sequence)) * width());
    return std::span(rows);
  });
  return rows;
}

bool Encoder::Room::take(const Sequence& sequence) {
  if (sequences == 0 || sequence.length() > tokens || std::ssize(sequence.results) > results) {
    return false;
  }
  --sequences;
  tokens -= sequence.length();
  results -= std::ssize(sequence.results);
  return true;
}

Encoder::Room Encoder::room() const {
  const Bucket& largest = program_.plans.back().bucket;
  return {program_.capacity.spans, largest.tokens, largest.wanted};
}

size_t Encoder::fitting(std::span<const Sequence> sequences) const {
  Room left = room();
  for (size_t count = 0; count < sequences.size(); ++count) {
    check(sequences[count]);
    if (!left.take(sequences[count])) return count;
  }
  return sequences.size();
}

const Batch& Encoder::pack(std::span<const Sequence> sequences) {
  batch_.clear(program_.graph.cache_groups.size());
  for (const Sequence& sequence : sequences.first(fitting(sequences))) append(sequence);
  return batch_;
}

void Encoder::check(const Sequence& sequence) const {
  const int most_results = program_.plans.back().bucket.wanted;
  if (sequence.tokens.empty() || std::ssize(sequence.tokens) > longest_ ||
      std::ssize(sequence.results) > most_results) {
    fail(Fault::internal, "a sequence has {} rows and {} results; the plan is for 1 to {}, and {}",
         sequence.tokens.size(), sequence.results.size(), longest_, most_results);
  }
}

void Encoder::append(const Sequence& sequence) {
  const int start = batch_.rows(Rows::tokens);
  batch_.spans.push_back({.first_row = start, .count = sequence.length()});
  batch_.tokens.insert(batch_.tokens.end(), sequence.tokens.begin(), sequence.tokens.end());
  batch_.coordinates.insert(batch_.coordinates.end(), sequence.coordinates.begin(),
                            sequence.coordinates.end());
  for (Supplied supplied : sequence.supplied) {
    supplied.first_row += start;
    batch_.supplied.push_back(supplied);
  }
  for (const Sequence::Result& result : sequence.results) {
    batch_.pool_starts.push_back(start + result.first);
    batch_.wanted.push_back(start + result.last);
  }
  for (PageTable& table : batch_.page_tables) {
    const auto origin = static_cast<int32_t>(table.pages.size());
    table.origins.push_back(origin);
    for (int page = 0; page < ceil_div(sequence.length(), kPageSize); ++page) {
      table.pages.push_back(origin + page);
    }
  }
}

}  // namespace quern
