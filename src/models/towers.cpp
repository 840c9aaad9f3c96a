#include "models/towers.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "base/error.h"
#include "checkpoint/processor.h"
#include "models/gemma4_towers.h"

namespace quern {
namespace {

// Text-only conversions keep the towers' settings and drop their tensors.
bool has_tower(const Checkpoint& checkpoint, const std::string& sense) {
  return checkpoint.config.has_section(sense + "_config") && TowerParts::is_held(checkpoint, sense);
}

[[noreturn]] void refuse(const Checkpoint& checkpoint, const char* sense, const char* media) {
  const std::string& reason = checkpoint.tower_refusal;
  fail(Fault::unsupported, "{} has no {} tower, so it cannot take {}: {}", checkpoint.path.string(),
       sense, media, reason.empty() ? "use a model that has one" : reason);
}

int read_budget(const Config& processor, int otherwise) {
  const int budget = processor.count("max_soft_tokens", otherwise);
  if (std::ranges::find(kTokenBudgets, budget) == kTokenBudgets.end()) {
    fail(Fault::bad_input, "{}: max_soft_tokens is {}; expected one of {}", processor.source(),
         budget, fmt::join(kTokenBudgets, ", "));
  }
  return budget;
}

VisionTower trace_vision(const Checkpoint& checkpoint) {
  if (!has_tower(checkpoint, "vision")) refuse(checkpoint, "vision", "pictures or video");
  VisionTower tower = trace_gemma4_vision(TowerParts(checkpoint, "vision"));
  const Config& config = checkpoint.config;
  tower.picture = {config.index("boi_token_id", 255'999), config.index("image_token_id", 258'880),
                   config.index("eoi_token_id", 258'882)};
  tower.frame = {tower.picture.open, config.index("video_token_id", 258'884), tower.picture.close};
  tower.picture_budget = read_budget(read_processor(checkpoint.path, "image_processor"), 280);
  const bool embeds = config.text("model_type", "").starts_with("embedding_gemma2");
  tower.frame_budget =
      read_budget(read_processor(checkpoint.path, "video_processor"), embeds ? 140 : 70);
  return tower;
}

AudioTower trace_audio(const Checkpoint& checkpoint) {
  if (!has_tower(checkpoint, "audio")) refuse(checkpoint, "audio", "sound");
  AudioTower tower = trace_gemma4_audio(TowerParts(checkpoint, "audio"));
  const Config& config = checkpoint.config;
  tower.clip = {config.index("boa_token_id", 256'000), config.index("audio_token_id", 258'881),
                config.index("eoa_token_index", config.index("eoa_token_id", 258'883))};
  return tower;
}

}  // namespace

Senses senses_of(const Checkpoint& checkpoint) {
  return {.sight = has_tower(checkpoint, "vision"), .hearing = has_tower(checkpoint, "audio")};
}

Towers trace_towers(const Checkpoint& checkpoint, const Senses& wanted) {
  Towers towers;
  if (wanted.sight) towers.vision = trace_vision(checkpoint);
  if (wanted.hearing) towers.audio = trace_audio(checkpoint);
  return towers;
}

}  // namespace quern
