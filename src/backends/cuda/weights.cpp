#include "backends/cuda/weights.h"

#include <algorithm>

namespace quern::cuda {
namespace {

// Lists the chunks of `sources`, which fill the tiles of `matrix` from `first_tile` on.
void add_chunks(const std::vector<const Weight*>& sources, const Matrix& matrix, int first_tile,
                std::vector<Chunk>& chunks) {
  const Weight& weight = *sources[0];
  const RowSize size = row_size(weight.encoding, weight.columns);
  const int64_t rows = weight.rows * std::ssize(sources);
  const int64_t step =
      std::max<int64_t>(Chunk::kUsualBytes / size.total() / kTileRows, 1) * kTileRows;
  for (int expert = 0; expert < matrix.experts; ++expert) {
    for (int64_t first = 0; first < rows; first += step) {
      const auto count = static_cast<int>(std::min(step, rows - first));
      Matrix target = matrix;
      target.data = matrix.tile(expert, first_tile + tiles_for(first));
      target.tiles = tiles_for(count);
      if (target.row_scales != nullptr)
        target.row_scales += int64_t{first_tile} * kTileRows + first;
      chunks.push_back(
          {sources,
           expert,
           first,
           {.encoding = weight.encoding, .row_size = size, .rows = count, .target = target}});
    }
  }
}

}  // namespace

WeightStore::WeightStore(const Graph& graph, bool keep_f32, uint8_t* base,
                         std::span<const std::vector<WeightId>> visits, uint8_t* room)
    : graph_(graph),
      keep_f32_(keep_f32),
      memory_(base),
      visits_(visits),
      rooms_(visits.size(), Carver(room)) {}

std::optional<int> WeightStore::visit_of(WeightId id) const {
  for (int visit = 0; visit < std::ssize(visits_); ++visit) {
    if (std::ranges::count(visits_[visit], id) > 0) return visit;
  }
  return {};
}

int64_t WeightStore::room_bytes() const {
  int64_t most = 0;
  for (const Carver& room : rooms_) most = std::max(most, room.used());
  return most;
}

Matrix WeightStore::shape(const Stack& stack) const {
  const Weight& weight = graph_.weights[stack.parts[0].weight];
  const auto columns = static_cast<int>(weight.columns);
  return {.format = stack.fp8 ? Format{Codes::e4m3, Scales::none, kTileRows * kSlabRowBytes}
                              : format_of(weight.encoding, keep_f32_),
          .experts = static_cast<int>(weight.matrices),
          .tiles = stacked_tiles(graph_, stack, kTileRows),
          .slabs = ceil_div(columns, stack.fp8 ? kSlabRowBytes : kSlabColumns),
          .columns = columns};
}

Matrix WeightStore::matrix(const Stack& stack) {
  Key key{{}, stack.alternating, stack.fp8};
  for (const Projection& part : stack.parts) key.ids.push_back(part.weight);
  const auto [entry, added] = matrices_.try_emplace(key);
  Matrix& matrix = entry->second;
  if (added) {
    matrix = shape(stack);
    if (stack.fp8) matrix.row_scales = memory_.take<float>(int64_t{matrix.tiles} * kTileRows);
    const std::optional<int> visit = visit_of(key.ids[0]);
    matrix.data = (visit ? rooms_[*visit] : memory_)
                      .take(matrix.tile_bytes() * matrix.tiles * matrix.experts);
  }
  return matrix;
}

const float* WeightStore::bias(const Stack& stack) {
  if (!stack.has_bias()) return nullptr;
  Key key{{}, stack.alternating};
  for (const Projection& part : stack.parts)
    key.ids.insert(key.ids.end(), {part.weight, part.bias.value_or(-1)});
  const int64_t count = graph_.weights[stack.parts[0].weight].matrices *
                        stacked_tiles(graph_, stack, kTileRows) * kTileRows;
  return add_vector(key, count, [this, stack] { return stacked_bias(graph_, stack, kTileRows); });
}

const float* WeightStore::vector(WeightId id) {
  const Weight& weight = graph_.weights[id];
  return add_vector({{id}, false}, weight.columns, [&weight] { return unpack(weight); });
}

const float* WeightStore::add_vector(const Key& key, int64_t count,
                                     std::function<std::vector<float>()> values) {
  const auto [entry, added] = vectors_.try_emplace(key);
  if (added) entry->second = {memory_.take<float>(count), std::move(values)};
  return entry->second.target;
}

std::vector<Chunk> WeightStore::chunks(std::optional<int> visit) const {
  std::vector<Chunk> chunks;
  for (const auto& [key, matrix] : matrices_) {
    const std::vector<WeightId>& ids = key.ids;
    if (visit_of(ids[0]) != visit) continue;
    if (key.alternating) {
      add_chunks({&graph_.weights[ids[0]], &graph_.weights[ids[1]]}, matrix, 0, chunks);
      continue;
    }
    int first_tile = 0;
    for (const WeightId id : ids) {
      add_chunks({&graph_.weights[id]}, matrix, first_tile, chunks);
      first_tile += tiles_for(graph_.weights[id].rows);
    }
  }
  return chunks;
}

void WeightStore::upload(const Device& device, int threads, const Progress& progress) const {
  const std::vector<Chunk> resident = chunks(std::nullopt);
  const Uploader uploader(device, threads, resident);
  uploader.send(resident, progress);
  std::vector<const Vector*> vectors;
  vectors.reserve(vectors_.size());
  for (const auto& [key, vector] : vectors_) vectors.push_back(&vector);
  uploader.for_each(std::ssize(vectors), [&](int64_t index, cudaStream_t stream) {
    const std::vector<float> values = vectors[index]->values();
    copy_bytes(stream, vectors[index]->target, values.data(),
               std::ssize(values) * int64_t{sizeof(float)});
    finish(stream);
  });
}

}  // namespace quern::cuda
