#include "checkpoint/quantize.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace quern {
namespace {

constexpr int64_t kFewestValues = 4096;  // packing less would save nothing worth its error

bool mentions(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return name.find(word) != std::string_view::npos; });
}

bool is_packable(std::string_view name, const Weight& weight) {
  const bool matrix =
      name.ends_with(".weight") && weight.rows > 1 && weight.rows * weight.columns >= kFewestValues;
  // Rows that are converted anyway may end as any type. Interleaved ones are a convolution's.
  const bool open =
      weight.conversion ? weight.conversion->planes == 1 : is_float(weight.encoding.type);
  if (!matrix || !open || weight.columns % kRun != 0) return false;
  // A router's errors change the choice of experts, and the first layers see raw pixels and sound.
  // The others take no room as matrices: they stay in the file, or are used once while loading.
  // A diffusion transformer's ways in and out are small, and their errors reach every pixel.
  return !mentions(
      name, {"router", "patch_", "subsample_conv", "embed_tokens_per_layer", "position_embeddings",
             "relative_k_proj", "x_embedder.", "t_embedder.", "cap_embedder.", "final_layer."});
}

// Every token's way in and out, the towers and the modulations, which are small but suffer most
// from four bits.
bool needs_eight_bits(std::string_view name) {
  return mentions(
      name, {"embed", "lm_head", "per_layer_model_projection", "_tower.", "adaLN_modulation"});
}

}  // namespace

void quantize(Checkpoint& checkpoint, Type type) {
  for (auto& [name, weight] : checkpoint.tensors) {
    if (!is_packable(name, weight)) continue;
    weight = converted(weight, needs_eight_bits(name) ? Type::q8_0 : type);
  }
}

}  // namespace quern
