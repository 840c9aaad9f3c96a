// What is asked of a text-to-image model, and the same once it is checked and complete.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/text_assets.h"
#include "engine/latent.h"
#include "media/picture.h"

namespace quern {

constexpr PictureSize kUsualPicture{1024, 1024};
/// Any shape of this area will do.
constexpr PictureSize kLargestPicture{2048, 2048};
constexpr int kMostPaintSteps = 1000;
constexpr int kMostPaintings = 100;

/// What is left out comes from the model: Turbo and base differ.
struct PaintRequest {
  std::string prompt;
  std::string negative_prompt;      // needs guidance
  std::optional<PictureSize> size;  // otherwise that of the noise or the source, or the usual one
  std::optional<int> steps;
  std::optional<float> shift;           // of the noise levels toward pure noise
  std::optional<float> guidance;        // 0 is off; the usual CFG scale is 1 more
  std::optional<float> guidance_limit;  // on the guided result's norm, in unguided norms
  std::optional<float> guidance_until;  // the share of the noise after whose removal it ends
  int count = 1;
  uint64_t seed = 0;              // of the first picture; each further one has the next
  std::optional<Latent> noise;    // in place of the seed's
  std::optional<Picture> source;  // to start from
  std::optional<Picture> mask;    // white where the source is to be painted over
  std::optional<float> strength;  // the share of the steps that are taken from a source
};

/// A request that `PictureModel::prepare` has accepted. Its size, steps, shift and guidance are
/// set, and so is the strength if there is a source. Source and mask have the picture's size.
struct PaintOrder {
  PaintRequest request;
  std::vector<TokenId> tokens;
  std::vector<TokenId> negative_tokens;  // empty without guidance
  std::vector<float> noise_levels;       // before each step that is taken, and then 0
  std::vector<std::string> notes;        // what the user should be told

  PictureSize size() const { return *request.size; }
  int steps() const { return static_cast<int>(noise_levels.size()) - 1; }
  bool guides(int step) const;
};

/// "1024x768".
std::string to_string(PictureSize size);

/// Where viewers look for a PNG's settings.
constexpr const char* kSettingsKeyword = "parameters";
/// The prompts and settings of one picture. More may be appended as ", Name: value".
std::string describe(const PaintOrder& order, uint64_t seed);

}  // namespace quern
