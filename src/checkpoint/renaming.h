#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace quern {

/// Turns a format's tensor names into Hugging Face's, by replacing their beginnings.
struct Renaming {
  using Rules = std::vector<std::pair<std::string_view, std::string_view>>;

  std::string_view layer_prefix;  // comes before a layer's number
  Rules model;
  Rules layer;                                // for what follows the number
  std::string_view layers = "model.layers.";  // replaces `layer_prefix`

  /// A name that no rule covers stays as it is.
  std::string apply(std::string_view name) const;
};

/// Applies the first rule that fits.
std::string replace_start(const Renaming::Rules& rules, std::string_view name);

/// Applies each rule in turn, at the first place where it fits.
std::string replace_within(const Renaming::Rules& rules, std::string_view name);

/// What GGUF's `rope_freqs` becomes. Hugging Face has no such tensor.
constexpr const char* kFrequencyDivisors = "rope.frequency_divisors";

extern const Renaming kGgufNames;
extern const Renaming kGemma4GgufNames;
/// An mmproj's parts. They put the bounds of a clipped layer beside its weight, under `linear`.
extern const Renaming kVisionGgufNames;
extern const Renaming kPatchEmbedderGgufNames;
extern const Renaming kAudioGgufNames;
/// Google's and MLX's names for Gemma 4: first the place of each part, then the experts within.
extern const Renaming::Rules kGemma4Roots;
extern const Renaming kGemma4Names;
/// gpt-oss's `original/` folder, where Q, K and V are fused, and so are gate and up.
extern const Renaming kOriginalNames;

}  // namespace quern
