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

void Step::want(std::vector<int32_t> rows) {
  bucket.wanted = static_cast<int>(std::bit_ceil(rows.size()));
  batch.wanted = std::move(rows);
}

Tensor Scenario::input(int width, std::vector<float> values) {
  values.resize(values.size() + width, std::numeric_limits<float>::quiet_NaN());
  return embed(graph, bf16_weight(vocabulary_ + 1, values));
}

Tensor Scenario::input(int width) {
  return input(width, random.exact_values(vocabulary_, width));
}

Planes Scenario::picture(const Raster& raster, int channels, int rows) {
  return {input(static_cast<int>(raster.pixels() * channels / rows)), rows, raster};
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

Planes Scenario::normed(const Planes& x, int groups) {
  const Weight gain = random.uniform(1, x.channels(), 0.6F, 1.4F);
  return group_norm(x, groups, gain, random.uniform(1, x.channels(), -0.5F, 0.5F), 0.1F);
}

Tensor Scenario::rotated(Tensor x, int head_size, std::optional<std::array<int, 2>> axis_ends) {
  Rotary rotary{.magnitude = 1.2F, .axis_ends = axis_ends};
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
  batch.wanted.resize(checked ? batch.tokens.size() : 0);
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

Step& Scenario::add_packed(const std::vector<int>& lengths) {
  if (graph.caches.empty()) {
    Batch batch;
    for (const int length : lengths) append_span(batch, length, 0);
    add_step(std::move(batch), false, true);
  } else {
    add_sequences({std::vector(lengths.size(), 0), {lengths}});
  }
  return steps.back();
}

void Scenario::drop_unchecked_steps() {
  std::erase_if(steps, [](const Step& step) { return !step.checked; });
}

void Scenario::place_tokens(int limit) {
  for (Step& step : steps) {
    step.batch.coordinates.resize(step.batch.tokens.size());
    for (Coordinates& place : step.batch.coordinates) {
      for (int32_t& coordinate : place) coordinate = random.below(limit);
    }
  }
}

void Scenario::supply(Step& step, int first_row, int count, bool block) {
  supply_port(step, 0, first_row, count);
  step.batch.supplied.back().block = block;
}

void Scenario::supply_port(Step& step, int port, int first_row, int count) {
  const auto is_supply = [&](const Op& op) {
    const auto* supply = std::get_if<op::Supply>(&op);
    return supply != nullptr && supply->port == port;
  };
  const auto& op = std::get<op::Supply>(*std::ranges::find_if(graph.ops, is_supply));
  const int width = graph.values[op.output].width;
  Supplied supplied{.first_row = first_row, .count = count, .port = port};
  if (op.element == Element::f32) {
    std::vector<float>& rows = floats_.emplace_back(count * width);
    for (float& value : rows) value = random.between(-2, 2);
    supplied.rows = rows.data();
  } else {
    std::vector<uint8_t>& rows = bytes_.emplace_back(count * width);
    for (uint8_t& value : rows) value = static_cast<uint8_t>(random.bits());
    supplied.rows = rows.data();
  }
  step.batch.supplied.push_back(supplied);
}

}  // namespace quern::conformance
