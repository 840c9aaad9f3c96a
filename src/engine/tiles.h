// Runs the VAE on overlapping tiles and blends them, as diffusers does. That bounds its memory, and
// changes its result a little, since norms and attention see one tile.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/ops.h"

namespace quern {

/// A tile's side is a multiple of this many latent pixels, since a quarter of it overlaps.
constexpr int kTileMultiple = 4;

/// How a picture, with its channels last, lies over the latent.
struct Layer {
  int scale = 1;  // its pixels on a side of a latent pixel
  int channels = 0;
};

/// Takes a tile of the input and its size in latent pixels, and gives that tile of the output.
using TileWork = std::function<std::vector<float>(std::span<const float>, Raster)>;

/// Tiles have sides of `side` latent pixels, but for those at the right and the bottom. Those of
/// one size are worked in a row.
std::vector<float> work_in_tiles(std::span<const float> input, Raster latent, Layer from, Layer to,
                                 int side, const TileWork& work);

}  // namespace quern
