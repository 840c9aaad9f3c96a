#include "engine/encoder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/system.h"

namespace quern {
namespace {

// A GPU picks kernels by a bucket's capacity, so buckets are close together.
constexpr int kSmallestBucket = 32;
// Each sequence starts a page, so a step takes fewer tokens when they are shorter than this.
constexpr int kTokensPerSequence = 16;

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
  if (!program_.graph.whole_sequences) {
    fail(Fault::internal, "{} was not traced for whole sequences", workload.name);
  }
  const int64_t available = backend.available_memory();
  const int64_t budget = std::min(available, workload.memory.value_or(available));
  const int smallest_step = std::max(longest_, kSmallestBucket);
  const auto needed = [&] { return footprint_.total() + workload.reserved; };
  plan(first_step_tokens(backend, workload), workload);
  while (needed() > budget && step_tokens() > smallest_step) {
    plan(std::max(step_tokens() / 2, smallest_step), workload);
  }
  if (needed() <= budget) return;
  const bool capped = budget < available;
  fail(Fault::out_of_memory,
       "{} needs {} (weights {}, working space {} for {} tokens) but {} {}: {}", workload.name,
       format_bytes(needed()), format_bytes(footprint_.weights),
       format_bytes(footprint_.cache + footprint_.working), longest_,
       capped ? "--memory allows" : backend.name() + " has only", format_bytes(budget),
       capped ? "raise --memory" : "use a smaller model or another --device");
}

void Encoder::plan(int step_tokens, const EncoderWorkload& workload) {
  program_.plans =
      lower(program_.graph, backend_, choose_buckets(step_tokens, workload.tokens_per_result));
  const int spans = workload.deterministic ? 1 : step_tokens / kTokensPerSequence;
  const int pages = step_tokens / kPageSize + spans;
  program_.capacity = {.spans = spans,
                       .pages = std::vector(program_.graph.cache_groups.size(), pages),
                       .page_entries = pages};
  footprint_ = backend_.footprint(program_);
}

int Encoder::output_rows(const Sequence& sequence) const {
  const bool narrows = program_.graph.values[program_.graph.output].rows == Rows::wanted;
  return narrows ? static_cast<int>(sequence.results.size()) : sequence.length();
}

Executor& Encoder::load(const Progress& progress) {
  if (!executor_) {
    batch_ = program_.roomy_batch();
    executor_ = backend_.load(program_, progress);
  }
  return *executor_;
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
  Executor& executor = load();
  const Rows kind = program_.graph.values[program_.graph.output].rows;
  pack(sequences);
  while (!sequences.empty()) {
    const int plan = program_.plan_for(batch_);
    const size_t numbers = static_cast<size_t>(batch_.rows(kind)) * width();
    sequences = sequences.subspan(batch_.spans.size());
    executor.submit(plan, batch_);
    pack(sequences);  // while the device works
    executor.collect();
    executor.read(plan, program_.plans[plan].output, output.first(numbers));
    output = output.subspan(numbers);
  }
}

std::vector<float> Encoder::run(const Sequence& sequence) {
  Executor& executor = load();
  const int plan = program_.plan_for(pack({&sequence, 1}));
  executor.submit(plan, batch_);
  std::vector<float> rows(static_cast<size_t>(output_rows(sequence)) * width());
  executor.collect();
  executor.read(plan, program_.plans[plan].output, rows);
  return rows;
}

const Batch& Encoder::pack(std::span<const Sequence> sequences) {
  batch_.clear(program_.graph.cache_groups.size());
  const Bucket& largest = program_.plans.back().bucket;
  for (const Sequence& sequence : sequences) {
    check(sequence);
    if (std::ssize(batch_.spans) == program_.capacity.spans ||
        batch_.rows(Rows::tokens) + sequence.length() > largest.tokens ||
        batch_.rows(Rows::wanted) + std::ssize(sequence.results) > largest.wanted) {
      break;
    }
    append(sequence);
  }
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
