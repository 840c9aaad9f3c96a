#include "backends/cuda/weights.h"

#include <algorithm>
#include <mutex>

#include "base/threads.h"

namespace quern::cuda {
namespace {

constexpr int64_t kChunkBytes = 4 << 20;
constexpr int kMostUploadThreads = 16;

// Whole tiles of one expert, small enough to pass through a staging buffer.
struct Chunk {
  std::vector<const Weight*> sources;  // two when their rows alternate
  int expert = 0;
  int64_t first_row = 0;
  RepackParams repack;

  int64_t bytes() const { return repack.rows * repack.row_size.total(); }
};

// Lists the chunks of `sources`, which fill the tiles of `matrix` from `first_tile` on.
void add_chunks(const std::vector<const Weight*>& sources, const Matrix& matrix, int first_tile,
                std::vector<Chunk>& chunks) {
  const Weight& weight = *sources[0];
  const RowSize size = row_size(weight.encoding, weight.columns);
  const int64_t rows = weight.rows * std::ssize(sources);
  const int64_t step = std::max<int64_t>(kChunkBytes / size.total() / kTileRows, 1) * kTileRows;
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

// One thread's way to the GPU. While it waits for the bus, the other threads gather rows.
class Uploader {
 public:
  Uploader(const Device& device, uint8_t* host, uint8_t* staging)
      : stream_(create_stream()), launch_{device, stream_.get()}, host_(host), staging_(staging) {}

  void send(const Chunk& chunk) const {
    RepackParams params = chunk.repack;
    const int64_t sources = std::ssize(chunk.sources);
    for (int64_t i = 0; i < params.rows; ++i) {
      const int64_t row = chunk.first_row + i;
      copy_row(*chunk.sources[row % sources], chunk.expert, row / sources,
               host_ + i * params.row_size.total());
    }
    copy_bytes(launch_.stream, staging_, host_, chunk.bytes());
    params.source = staging_;
    (params.target.format.codes == Codes::e4m3 ? repack_fp8 : repack)(launch_, params);
    finish(launch_.stream);
  }

  void send(float* target, const std::vector<float>& values) const {
    copy_bytes(launch_.stream, target, values.data(), std::ssize(values) * int64_t{sizeof(float)});
    finish(launch_.stream);
  }

 private:
  Stream stream_;
  Launch launch_;
  uint8_t* host_;
  uint8_t* staging_;
};

}  // namespace

WeightStore::WeightStore(const Graph& graph, bool keep_f32, uint8_t* base)
    : graph_(graph), keep_f32_(keep_f32), memory_(base) {}

int WeightStore::tile_count(const Stack& stack) const {
  if (stack.alternating) return tiles_for(2 * graph_.weights[stack.parts[0].weight].rows);
  int tiles = 0;
  for (const Projection& part : stack.parts) tiles += tiles_for(graph_.weights[part.weight].rows);
  return tiles;
}

Matrix WeightStore::shape(const Stack& stack) const {
  const Weight& weight = graph_.weights[stack.parts[0].weight];
  const auto columns = static_cast<int>(weight.columns);
  return {.format = stack.fp8 ? Format{Codes::e4m3, Scales::none, kTileRows * kSlabRowBytes}
                              : format_of(weight.encoding, keep_f32_),
          .experts = static_cast<int>(weight.matrices),
          .tiles = tile_count(stack),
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
    matrix.data = memory_.take(matrix.tile_bytes() * matrix.tiles * matrix.experts);
  }
  return matrix;
}

const float* WeightStore::bias(const Stack& stack) {
  if (std::ranges::none_of(stack.parts,
                           [](const Projection& part) { return part.bias.has_value(); }))
    return nullptr;
  Key key{{}, stack.alternating};
  for (const Projection& part : stack.parts)
    key.ids.insert(key.ids.end(), {part.weight, part.bias.value_or(-1)});
  const int64_t count =
      graph_.weights[stack.parts[0].weight].matrices * tile_count(stack) * kTileRows;
  return add_vector(key, count, [this, stack] { return stacked_bias(stack); });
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

std::vector<float> WeightStore::stacked_bias(const Stack& stack) const {
  const int64_t expert_rows = int64_t{tile_count(stack)} * kTileRows;
  std::vector<float> stacked(graph_.weights[stack.parts[0].weight].matrices * expert_rows);
  const int step = stack.alternating ? 2 : 1;
  int64_t first = 0;
  for (const Projection& part : stack.parts) {
    const int64_t rows = graph_.weights[part.weight].rows;
    const std::vector<float> values =
        part.bias ? unpack(graph_.weights[*part.bias]) : std::vector<float>();
    for (int64_t i = 0; i < std::ssize(values); ++i)
      stacked[i / rows * expert_rows + first + i % rows * step] = values[i];
    first += stack.alternating ? 1 : tiles_for(rows) * kTileRows;
  }
  return stacked;
}

void WeightStore::upload(const Device& device, int threads, const Progress& progress) const {
  std::vector<Chunk> chunks;
  for (const auto& [key, matrix] : matrices_) {
    const std::vector<WeightId>& ids = key.ids;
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
  int64_t total = 0;
  int64_t largest = 1;
  for (const Chunk& chunk : chunks) {
    total += chunk.bytes();
    largest = std::max(largest, round_up<int64_t>(chunk.bytes(), 256));
  }

  threads = static_cast<int>(
      std::clamp<int64_t>(total / kChunkBytes, 1, std::min(threads, kMostUploadThreads)));
  const PinnedMemory host = allocate_pinned(threads * largest);
  const DeviceMemory staging = allocate_device(threads * largest);
  std::vector<Uploader> uploaders;
  uploaders.reserve(threads);
  for (int i = 0; i < threads; ++i)
    uploaders.emplace_back(device, host.get() + i * largest, staging.get() + i * largest);

  std::mutex reporting;
  int64_t done = 0;
  parallel_for(threads, std::ssize(chunks), [&](int64_t index, int thread) {
    uploaders[thread].send(chunks[index]);
    const std::scoped_lock lock(reporting);
    if (progress) progress("loading weights", done += chunks[index].bytes(), total);
  });
  std::vector<const Vector*> vectors;
  vectors.reserve(vectors_.size());
  for (const auto& [key, vector] : vectors_) vectors.push_back(&vector);
  parallel_for(threads, std::ssize(vectors), [&](int64_t index, int thread) {
    uploaders[thread].send(vectors[index]->target, vectors[index]->values());
  });
}

}  // namespace quern::cuda
