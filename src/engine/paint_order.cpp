#include "engine/paint_order.h"

#include <fmt/format.h>

namespace quern {

bool PaintOrder::guides(int step) const {
  return *request.guidance > 0 && 1 - noise_levels[step] <= request.guidance_until.value_or(1);
}

std::string to_string(PictureSize size) {
  return fmt::format("{}x{}", size.width, size.height);
}

std::string describe(const PaintOrder& order, uint64_t seed) {
  const PaintRequest& request = order.request;
  std::string text = request.prompt;
  if (!request.negative_prompt.empty()) text += "\nNegative prompt: " + request.negative_prompt;
  text += fmt::format("\nSteps: {}, Sampler: Euler", *request.steps);
  const auto add = [&](const char* name, const auto& value) {
    if (value) text += fmt::format(", {}: {}", name, *value);
  };
  add("CFG scale", std::optional(*request.guidance + 1));
  add("Seed", request.noise ? std::nullopt : std::optional(seed));
  add("Size", std::optional(to_string(order.size())));
  add("Shift", request.shift);
  add("Guidance", request.guidance);
  add("Guidance limit", request.guidance_limit);
  add("Guidance until", request.guidance_until);
  add("Denoising strength", request.strength);
  return text;
}

}  // namespace quern
