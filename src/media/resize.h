#pragma once

#include "media/picture.h"

namespace quern {

/// The size to which Gemma 4 shrinks or enlarges a picture: nearly its own shape, made of at most
/// `tokens` squares with sides of `token_side` pixels.
PictureSize size_for_budget(PictureSize size, int tokens, int token_side);

/// Antialiased bicubic, with the same bytes as torchvision gives for 8-bit pictures.
Picture resize(const Picture& picture, PictureSize size);

}  // namespace quern
