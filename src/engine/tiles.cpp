#include "engine/tiles.h"

#include <algorithm>
#include <utility>

#include "base/numeric.h"

namespace quern {
namespace {

// In latent pixels, like all of a tile's measures.
struct Corner {
  int top = 0;
  int left = 0;
};

struct Tile {
  Corner corner;
  Raster size;
  std::vector<float> values;
};

// Of pixel (y, x) of the layer, in a picture that is `size` large.
int64_t index_of(const Layer& layer, Raster size, int y, int x) {
  return (int64_t{y} * size.width * layer.scale + x) * layer.channels;
}

int64_t count_of(const Layer& layer, Raster size) {
  return index_of(layer, size, size.height * layer.scale, 0);
}

template <typename Value>
struct Place {
  Value* picture;
  Raster size;
  Corner corner;

  Value* line(const Layer& layer, int y) const {
    return picture + index_of(layer, size, corner.top * layer.scale + y, corner.left * layer.scale);
  }
};

void copy_area(const Layer& layer, Raster area, const Place<const float>& from,
               const Place<float>& to) {
  for (int y = 0; y < area.height * layer.scale; ++y) {
    std::copy_n(from.line(layer, y), area.width * layer.scale * layer.channels, to.line(layer, y));
  }
}

// Fades from the last lines or columns of `before` into the first of `tile`.
void blend(const Layer& layer, const Tile& before, Tile& tile, int overlap) {
  const bool downward = before.corner.top < tile.corner.top;
  const auto side = [&](const Tile& of) {
    return (downward ? of.size.height : of.size.width) * layer.scale;
  };
  const int extent = std::min({overlap * layer.scale, side(before), side(tile)});
  const int skipped = side(before) - extent;
  const int height = downward ? extent : tile.size.height * layer.scale;
  const int width = downward ? tile.size.width * layer.scale : extent;
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      const float share = static_cast<float>(downward ? y : x) / static_cast<float>(extent);
      const int64_t old = downward ? index_of(layer, before.size, skipped + y, x)
                                   : index_of(layer, before.size, y, skipped + x);
      float* pixel = &tile.values[index_of(layer, tile.size, y, x)];
      for (int channel = 0; channel < layer.channels; ++channel) {
        pixel[channel] = before.values[old + channel] * (1 - share) + pixel[channel] * share;
      }
    }
  }
}

std::vector<Tile> lay_tiles(Raster latent, int side, int stride) {
  std::vector<Tile> tiles;
  for (int top = 0; top < latent.height; top += stride) {
    for (int left = 0; left < latent.width; left += stride) {
      tiles.push_back({{top, left},
                       {std::min(side, latent.height - top), std::min(side, latent.width - left)}});
    }
  }
  return tiles;
}

std::vector<Tile*> by_size(std::vector<Tile>& tiles) {
  std::vector<Tile*> sorted(tiles.size());
  std::ranges::transform(tiles, sorted.begin(), [](Tile& tile) { return &tile; });
  std::ranges::sort(
      sorted, {}, [](const Tile* tile) { return std::pair(tile->size.height, tile->size.width); });
  return sorted;
}

}  // namespace

std::vector<float> work_in_tiles(std::span<const float> input, Raster latent, Layer from, Layer to,
                                 int side, const TileWork& work) {
  const int overlap = side / kTileMultiple;
  const int stride = side - overlap;
  std::vector<Tile> tiles = lay_tiles(latent, side, stride);
  for (Tile* tile : by_size(tiles)) {
    std::vector<float> cut(count_of(from, tile->size));
    copy_area(from, tile->size, {input.data(), latent, tile->corner}, {cut.data(), tile->size});
    tile->values = work(cut, tile->size);
  }

  std::vector<float> output(count_of(to, latent));
  const int columns = ceil_div(latent.width, stride);
  for (int index = 0; index < std::ssize(tiles); ++index) {
    Tile& tile = tiles[index];
    if (tile.corner.top > 0) blend(to, tiles[index - columns], tile, overlap);
    if (tile.corner.left > 0) blend(to, tiles[index - 1], tile, overlap);
    const Raster kept{std::min(tile.size.height, stride), std::min(tile.size.width, stride)};
    copy_area(to, kept, {tile.values.data(), tile.size}, {output.data(), latent, tile.corner});
  }
  return output;
}

}  // namespace quern
