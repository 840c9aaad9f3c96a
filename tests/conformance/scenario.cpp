#include "conformance/scenario.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace quern::conformance {
namespace {

constexpr int kSparePages = 2;

int first_page(int position, int behind) {
  return std::max(0, position - behind) / kPageSize;
}

}  // namespace

Tensor Scenario::input(int width, std::vector<float> values) {
  values.resize(values.size() + width, std::numeric_limits<float>::quiet_NaN());
  return embed(graph, bf16_weight(vocabulary_ + 1, values));
}

Tensor Scenario::input(int width) {
  return input(width, random.exact_values(vocabulary_, width));
}

Dense Scenario::layer(const Encoding& encoding, int rows, int columns, bool biased, int matrices) {
  Dense dense{random.matrix(encoding, rows, columns, matrices)};
  if (biased) dense.bias = random.uniform(matrices, rows, -0.5F, 0.5F);
  return dense;
}

Tensor Scenario::normed(Tensor x, int gain_width) {
  // An epsilon large enough to be missed.
  return rms_norm(x, random.uniform(1, gain_width, 0.6F, 1.4F), 0.1F);
}

Tensor Scenario::rotated(Tensor x, int head_size) {
  Rotary rotary{.magnitude = 1.2F};
  for (int i = 0; i < head_size; i += 2) {
    rotary.frequencies.push_back(std::pow(1e4F, -static_cast<float>(i) / head_size));
  }
  return rope(x, rotary);
}

void Scenario::append_span(Batch& batch, int count, int position) {
  batch.spans.push_back({batch.rows(Rows::tokens), count, position});
  for (int i = 0; i < count; ++i) batch.tokens.push_back(random.below(vocabulary_));
}

void Scenario::add_step(Batch batch, bool decode, bool checked) {
  batch.wanted.resize(batch.tokens.size());
  std::iota(batch.wanted.begin(), batch.wanted.end(), 0);
  const auto rows = std::max(decode ? 1 : 16, static_cast<int>(std::bit_ceil(batch.tokens.size())));
  steps.push_back({std::move(batch), {rows, rows, decode}, checked});
}

void Scenario::add_steps(const std::vector<Size>& sizes) {
  for (const auto [tokens, decode] : sizes) {
    Batch batch;
    for (int span = 0; span < (decode ? tokens : 1); ++span) {
      append_span(batch, decode ? 1 : tokens, random.below(130'000));
    }
    add_step(std::move(batch), decode, true);
  }
}

// A page holds the same wherever it lies in a sequence, so each is written as a sequence of its
// own: a long history then costs the reference little.
void Scenario::fill_pages(const Schedule& schedule, const PageMap& pages, int pool) {
  std::vector<int> written(pool);
  for (size_t sequence = 0; sequence < pages.size(); ++sequence) {
    for (int index = 0; index < std::ssize(pages[sequence]); ++index) {
      const int page = pages[sequence][index];
      if (page >= 0) written[page] = schedule.starts[sequence] - index * kPageSize;
    }
  }
  constexpr int kPagesInAStep = 4;
  for (int first = 0; first < pool; first += kPagesInAStep) {
    Batch batch;
    PageTable table;
    for (int page = first; page < std::min(pool, first + kPagesInAStep); ++page) {
      append_span(batch, kPageSize, 0);
      const int stale = kPageSize - std::clamp(written[page], 0, kPageSize);
      std::fill(batch.tokens.end() - stale, batch.tokens.end(), nan_token());
      table.origins.push_back(page - first);
      table.pages.push_back(page);
    }
    batch.page_tables.assign(graph.cache_groups.size(), table);
    add_step(std::move(batch), false, false);
  }
}

void Scenario::add_sequences(const Schedule& schedule) {
  const int reach = std::ranges::max(graph.cache_groups, {}, &CacheGroup::behind).behind;
  PageMap pages;
  int pool = kSparePages;
  for (size_t sequence = 0; sequence < schedule.starts.size(); ++sequence) {
    int end = schedule.starts[sequence];
    for (const std::vector<int>& counts : schedule.steps) end += counts[sequence];
    std::vector<int32_t>& own =
        pages.emplace_back(first_page(schedule.starts[sequence], reach), -1);
    while (std::ssize(own) * kPageSize < end) own.push_back(pool++);
  }
  const std::vector<int32_t> shuffled = random.permutation(pool);
  for (std::vector<int32_t>& own : pages) {
    for (int32_t& page : own) page = page < 0 ? page : shuffled[page];
  }
  fill_pages(schedule, pages, pool);

  std::vector<int> positions = schedule.starts;
  for (const std::vector<int>& counts : schedule.steps) {
    Batch batch;
    batch.page_tables.resize(graph.cache_groups.size());
    for (size_t sequence = 0; sequence < counts.size(); ++sequence) {
      if (counts[sequence] == 0) continue;
      const int position =
          std::exchange(positions[sequence], positions[sequence] + counts[sequence]);
      append_span(batch, counts[sequence], position);
      for (size_t group = 0; group < graph.cache_groups.size(); ++group) {
        PageTable& table = batch.page_tables[group];
        const int first = first_page(position, graph.cache_groups[group].behind);
        table.origins.push_back(static_cast<int>(table.pages.size()) - first);
        table.pages.insert(table.pages.end(), pages[sequence].begin() + first,
                           pages[sequence].begin() + ceil_div(positions[sequence], kPageSize));
      }
    }
    add_step(std::move(batch), std::ranges::max(counts) == 1, true);
  }
}

void trace_small_model(Scenario& scenario, const Encoding& encoding) {
  constexpr int kWidth = 256;
  const auto project = [&](Tensor x, int rows) {
    return linear(x, scenario.layer(encoding, rows, x.width(), true));
  };
  const auto attend = [&](Tensor stream, const Window& window) {
    const Tensor x = scenario.normed(stream, kWidth);
    const Tensor query = scenario.rotated(scenario.normed(project(x, kWidth), 64), 64);
    const Tensor key = scenario.rotated(scenario.normed(project(x, 128), 64), 64);
    const Tensor value = project(x, 128);
    const AttentionOptions options{64, 0.08F, window, scenario.random.uniform(1, 4, 0, 2)};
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

}  // namespace quern::conformance
