#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/pipeline.h"
#include "engine/paint_order.h"
#include "models/vae.h"
#include "models/z_image.h"
#include "text/tokenizer.h"

namespace quern {

/// A text-to-image model, traced and on no device. Immutable, so threads can share one.
class PictureModel {
 public:
  /// Reads the vocabulary, and no matrix.
  explicit PictureModel(Pipeline files);

  const Pipeline& files() const { return files_; }
  const ZImage& networks() const { return networks_; }
  const Vae& vae() const { return vae_; }

  /// The prompt inside its template. Spellings of special tokens stay text.
  std::vector<TokenId> tokenize(std::string_view prompt) const;
  /// Filler that has about so many tokens with its template, and no more, for timing and checking.
  std::string prompt_of(int tokens) const;
  Raster latent_raster(PictureSize size) const;
  /// The possible size that is closest to `size`, with no more pixels than `largest`.
  PictureSize nearest_size(PictureSize size, PictureSize largest = kLargestPicture) const;

  /// Fails on an impossible size, naming the nearest, on a prompt that is too long, and on settings
  /// that are out of range or would have no effect.
  PaintOrder prepare(PaintRequest request, PictureSize largest = kLargestPicture) const;

 private:
  void settle_size(PaintOrder& order, PictureSize largest) const;
  void settle_sampling(PaintOrder& order) const;
  float default_shift(PictureSize size) const;
  std::vector<TokenId> caption_of(std::string_view name, std::string_view prompt,
                                  PaintOrder& order) const;

  Pipeline files_;
  ZImage networks_;
  Vae vae_;
  std::unique_ptr<Tokenizer> tokenizer_;
};

}  // namespace quern
