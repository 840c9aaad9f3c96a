// Runs a model's towers: excerpts in, soft tokens out.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/progress.h"
#include "engine/encoder.h"
#include "engine/placement.h"

namespace quern {

/// A tower is loaded when the first excerpt needs it. Each excerpt has a step to itself, so its
/// soft tokens do not depend on what comes with it. Not thread-safe.
class MediaEncoder {
 public:
  /// Plans the towers, and reads no weight. `towers` and `backend` must outlive the encoder.
  MediaEncoder(const Towers& towers, const Backend& backend, std::optional<int64_t> memory = {});

  const Towers& towers() const { return towers_; }
  /// Of all the towers together.
  Footprint footprint() const;

  /// Loads now what would otherwise be loaded at the first excerpt.
  void load(const Progress& progress = {});
  /// Gives soft tokens to the excerpts that have none yet. Fails if any are not finite.
  void encode(const Placements& media, const Progress& progress = {});
  void encode(Excerpt& excerpt, const Progress& progress = {});

  // For profiling and verifying.
  Encoder& tower_for(const Excerpt& excerpt);
  /// The step that `encode` would run. It lasts until the next call of either.
  const Batch& step_for(const Excerpt& excerpt);

 private:
  void arrange(const Excerpt& excerpt);
  void arrange_patches(const Picture& picture);
  void arrange_sound(const Samples& samples, int tokens);

  const Towers& towers_;
  std::optional<Encoder> vision_;
  std::optional<Encoder> audio_;
  // One excerpt as its tower takes it. They are kept, since fresh pages cost as much as a fast GPU.
  Sequence sequence_;
  std::vector<uint8_t> patches_;
  std::vector<float> sound_;
};

}  // namespace quern
