// Where media stand among a prompt's tokens, and how steps take them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/excerpt.h"
#include "graph/batch.h"
#include "text/tokenizer.h"

namespace quern {

/// An excerpt's soft tokens replace the run of placeholders that starts at `position`.
struct Placement {
  int position = 0;
  std::shared_ptr<Excerpt> excerpt;

  int end() const { return position + excerpt->tokens; }
};

/// In rising order, and apart.
using Placements = std::vector<Placement>;

/// Writes each item out in place of the one placeholder that stands for it. Items of one medium
/// take their places in order. Fails unless they and their placeholders are equally many.
Placements expand_placeholders(std::vector<TokenId>& tokens, std::span<const MediaItem> items,
                               const Tokenizer& tokenizer);

/// For tokens that already have a placeholder for every soft token.
Placements find_placements(std::span<const TokenId> tokens, std::span<const MediaItem> items);

/// The placement that holds `position`, if any does.
const Placement* placement_at(const Placements& media, int position);

/// Where the picture that `position` falls strictly inside starts, or else `position`. When the
/// tokens of a picture see each other, a step can end only at such a place.
int block_boundary(const Placements& media, int position);

/// Fails if a picture has more tokens than a step has `room` for.
void check_blocks(const Placements& media, int room);

/// Appends positions `first` to `end` of a prompt, with its encoded media, to a step.
void feed_prompt(Batch& batch, std::span<const TokenId> tokens, const Placements& media, int first,
                 int end);

}  // namespace quern
