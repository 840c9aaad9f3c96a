#include "backends/vulkan/weights.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "backends/vulkan/commands.h"
#include "base/error.h"
#include "base/threads.h"

namespace quern::vulkan {
namespace {

constexpr int64_t kParcelBytes = 4 << 20;
constexpr int kMostThreads = 16;

// Writes the tiles that hold places [first, end) of one expert's matrix.
void pack_tiles(const MatrixLayout& layout, const std::vector<StackedPart>& parts, int64_t expert,
                int64_t first, int64_t end, uint8_t* tiles) {
  int64_t rows = 0;
  for (const StackedPart& part : parts) rows += part.rows_before(end) - part.rows_before(first);
  if (rows < end - first) std::memset(tiles, 0, layout.bytes(end - first));
  for (const StackedPart& part : parts) {
    for (int64_t row = part.rows_before(first); row < part.rows_before(end); ++row)
      layout.pack_row(*part.weight, expert, row, part.place(row) - first, tiles);
  }
}

}  // namespace

// One thread's way to the device. While its parcel travels, the other threads fill theirs.
class WeightStore::Courier {
 public:
  // Repacking scatters its writes, which only memory that the host caches takes quickly.
  Courier(Context& context, int64_t bytes)
      : staging_(context, bytes, Buffer::Kind::download), commands_(context) {}

  void send(const Parcel& parcel) {
    commands_.reset();
    parcel.fill(staging_.host());
    commands_.copy(parcel.target, staging_.address(), parcel.bytes);
    commands_.submit();
  }
  void wait() const { commands_.wait(); }

 private:
  Buffer staging_;
  Commands commands_;
};

WeightStore::WeightStore(const Program& program, const Device& device, Heap& memory, Heap& working)
    : program_(program), graph_(program.graph), keep_f32_(device.keep_f32), memory_(memory) {
  // A stack is never larger than its parts would be alone.
  for (const std::vector<WeightId>& visit : program.visits) {
    Carver room;
    for (const WeightId id : visit) {
      const Weight& weight = graph_.weights[id];
      room.take(weight.matrices * MatrixLayout(weight, keep_f32_).bytes(weight.rows));
    }
    room_bytes_ = std::max(room_bytes_, round_up(room.used(), Slot::kAlignment));
  }
  if (room_bytes_ > 0) visits_.assign(program.visits.size(), {Carver(working.take(room_bytes_))});
}

WeightStore::~WeightStore() = default;

MatrixLayout WeightStore::layout(const Stack& stack) const {
  return {graph_.weights[stack.parts[0].weight], keep_f32_};
}

Matrix WeightStore::matrix(const Stack& stack) {
  Key key{stack.alternating ? 1 : 0};
  for (const Projection& part : stack.parts) key.push_back(part.weight);
  const auto [entry, added] = matrices_.try_emplace(key);
  if (added) {
    const int tiles = stacked_tiles(graph_, stack, kTileRows);
    entry->second = layout(stack).matrix_at(place_matrix(stack, tiles), tiles);
  }
  return entry->second;
}

const uint8_t* WeightStore::place_matrix(const Stack& stack, int tiles) {
  const MatrixLayout form = layout(stack);
  const std::vector<StackedPart> parts = stacked_parts(graph_, stack, kTileRows);
  const Weight& weight = *parts[0].weight;
  const int64_t places = int64_t{tiles} * kTileRows;
  const int64_t bytes = weight.matrices * form.bytes(places);

  Visit* visit = nullptr;
  for (size_t index = 0; index < visits_.size(); ++index) {
    if (std::ranges::count(program_.visits[index], stack.parts[0].weight) > 0)
      visit = &visits_[index];
  }
  const uint8_t* data = visit != nullptr ? visit->room.take(bytes) : memory_.take(bytes);
  if (visit != nullptr && visit->room.used() > room_bytes_)
    fail(Fault::internal, "{} visits the GPU as part of two matrices", weight.name);

  const int64_t step = std::max<int64_t>(kParcelBytes / form.tile_bytes(), 1) * kTileRows;
  largest_parcel_ = std::max(largest_parcel_, form.bytes(std::min(step, places)));
  for (int64_t expert = 0; expert < weight.matrices; ++expert) {
    for (int64_t first = 0; first < places; first += step) {
      const int64_t end = std::min(first + step, places);
      (visit != nullptr ? visit->parcels : resident_)
          .push_back({data + form.bytes(expert * places + first), form.bytes(end - first),
                      [=](uint8_t* to) { pack_tiles(form, parts, expert, first, end, to); }});
    }
  }
  return data;
}

const float* WeightStore::bias(const Stack& stack) {
  if (!stack.has_bias()) return nullptr;
  Key key{stack.alternating ? 1 : 0};
  for (const Projection& part : stack.parts)
    key.insert(key.end(), {part.weight, part.bias.value_or(-1)});
  const float*& bias = floats_[key];
  if (bias != nullptr) return bias;
  const int64_t count = graph_.weights[stack.parts[0].weight].matrices *
                        stacked_tiles(graph_, stack, kTileRows) * kTileRows;
  return bias =
             place_floats(count, [this, stack] { return stacked_bias(graph_, stack, kTileRows); });
}

const float* WeightStore::vector(WeightId id) {
  const float*& vector = floats_[{id}];
  if (vector != nullptr) return vector;
  const Weight& weight = graph_.weights[id];
  return vector = place_floats(weight.columns, [&weight] { return unpack(weight); });
}

const float* WeightStore::place_floats(int64_t count, std::function<std::vector<float>()> values) {
  const int64_t bytes = count * int64_t{sizeof(float)};
  const uint8_t* target = memory_.take(bytes);
  resident_.push_back({target, bytes, [bytes, values = std::move(values)](uint8_t* to) {
                         std::memcpy(to, values().data(), bytes);
                       }});
  largest_parcel_ = std::max(largest_parcel_, bytes);
  return reinterpret_cast<const float*>(target);
}

void WeightStore::upload(Context& context, int threads, const Progress& progress) {
  send(context, threads, resident_, progress);
  for (const auto& courier : couriers_) courier->wait();
  couriers_.clear();
  resident_ = {};
}

void WeightStore::bring(Context& context, int threads, int visit) {
  send(context, threads, visits_[visit].parcels, {});
}

void WeightStore::send(Context& context, int threads, const std::vector<Parcel>& parcels,
                       const Progress& progress) {
  int64_t total = 0;
  for (const Parcel& parcel : parcels) total += parcel.bytes;
  if (total == 0) return;
  threads = static_cast<int>(
      std::clamp<int64_t>(total / kParcelBytes, 1, std::clamp(threads, 1, kMostThreads)));
  while (std::ssize(couriers_) < threads)
    couriers_.push_back(std::make_unique<Courier>(context, largest_parcel_));

  std::mutex reporting;
  int64_t done = 0;
  parallel_for(threads, std::ssize(parcels), [&](int64_t index, int thread) {
    couriers_[thread]->send(parcels[index]);
    const std::scoped_lock lock(reporting);
    if (progress) progress("loading weights", done += parcels[index].bytes, total);
  });
}

}  // namespace quern::vulkan
