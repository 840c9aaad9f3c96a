#include "engine/placement.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "base/error.h"

namespace quern {
namespace {

// Fed where a soft token stands. Gemma 4's per-layer embeddings look it up.
constexpr TokenId kPadding = 0;

// The items that each placeholder stands for, in order.
using Queues = std::map<TokenId, std::deque<const MediaItem*>>;

Queues queues_of(std::span<const MediaItem> items) {
  Queues queues;
  for (const MediaItem& item : items) queues[item.placeholder()].push_back(&item);
  return queues;
}

void write_out(const MediaItem& item, const Tokenizer& tokenizer, std::vector<TokenId>& tokens,
               Placements& placements) {
  for (const std::shared_ptr<Excerpt>& excerpt : item.excerpts) {
    if (const auto second = excerpt->second) {
      const std::string time =
          fmt::format("{}{:02}:{:02} ", excerpt == item.excerpts.front() ? "" : " ", *second / 60,
                      *second % 60);
      const auto spelled = tokenizer.encode(time, {.add_special = false, .parse_special = false});
      tokens.insert(tokens.end(), spelled.begin(), spelled.end());
    }
    tokens.push_back(excerpt->markers.open);
    placements.push_back({static_cast<int>(tokens.size()), excerpt});
    tokens.insert(tokens.end(), excerpt->tokens, excerpt->markers.placeholder);
    tokens.push_back(excerpt->markers.close);
  }
}

}  // namespace

Placements expand_placeholders(std::vector<TokenId>& tokens, std::span<const MediaItem> items,
                               const Tokenizer& tokenizer) {
  Queues queues = queues_of(items);
  for (const auto& [placeholder, queue] : queues) {
    const auto written = std::ranges::count(tokens, placeholder);
    if (written == std::ssize(queue)) continue;
    fail(Fault::bad_input,
         "the prompt has {} of {} (id {}) but comes with {}: expected one for each", written,
         placeholder_spelling(queue.front()->medium), placeholder, queue.size());
  }
  Placements placements;
  for (const TokenId token : std::exchange(tokens, {})) {
    if (const auto queue = queues.find(token); queue != queues.end()) {
      write_out(*queue->second.front(), tokenizer, tokens, placements);
      queue->second.pop_front();
    } else {
      tokens.push_back(token);
    }
  }
  return placements;
}

Placements find_placements(std::span<const TokenId> tokens, std::span<const MediaItem> items) {
  Placements placements;
  for (const auto& [placeholder, queue] : queues_of(items)) {
    const auto is_placeholder = [id = placeholder](TokenId token) { return token == id; };
    auto at = tokens.begin();
    for (const MediaItem* item : queue) {
      for (const std::shared_ptr<Excerpt>& excerpt : item->excerpts) {
        const auto start = std::find_if(at, tokens.end(), is_placeholder);
        at = std::find_if_not(start, tokens.end(), is_placeholder);
        if (at - start != excerpt->tokens) {
          fail(Fault::bad_input, "{} needs a run of {} placeholders (id {}), but the ids have {}",
               excerpt->name, excerpt->tokens, placeholder, at - start);
        }
        placements.push_back({static_cast<int>(start - tokens.begin()), excerpt});
      }
    }
    if (const auto spare = std::count_if(at, tokens.end(), is_placeholder); spare > 0) {
      fail(Fault::bad_input, "the ids have {} more placeholders (id {}) than their media need",
           spare, placeholder);
    }
  }
  std::ranges::sort(placements, {}, &Placement::position);
  return placements;
}

const Placement* placement_at(const Placements& media, int position) {
  const auto next = std::ranges::upper_bound(media, position, {}, &Placement::end);
  return next != media.end() && next->position <= position ? &*next : nullptr;
}

int block_boundary(const Placements& media, int position) {
  const Placement* around = placement_at(media, position);
  return around != nullptr && around->excerpt->is_picture() ? around->position : position;
}

void check_blocks(const Placements& media, int room) {
  for (const Placement& placed : media) {
    const Excerpt& excerpt = *placed.excerpt;
    if (!excerpt.is_picture() || excerpt.tokens <= room) continue;
    fail(Fault::context_overflow,
         "{} has {} soft tokens but the model is planned for {}: load it with a larger "
         "--image-tokens",
         excerpt.name, excerpt.tokens, room);
  }
}

void feed_prompt(Batch& batch, std::span<const TokenId> tokens, const Placements& media, int first,
                 int end) {
  const int row_of_zero = batch.rows(Rows::tokens) - first;
  batch.tokens.insert(batch.tokens.end(), tokens.begin() + first, tokens.begin() + end);
  for (const Placement& placed : media) {
    const int from = std::max(first, placed.position);
    const int count = std::min(end, placed.end()) - from;
    if (count <= 0) continue;
    const Excerpt& excerpt = *placed.excerpt;
    const size_t width = excerpt.soft_tokens.size() / excerpt.tokens;
    batch.supplied.push_back({.first_row = row_of_zero + from,
                              .count = count,
                              .rows = &excerpt.soft_tokens[(from - placed.position) * width],
                              .block = excerpt.is_picture()});
    std::fill_n(batch.tokens.begin() + (row_of_zero + from), count, kPadding);
  }
}

}  // namespace quern
