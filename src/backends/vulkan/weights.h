#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "backends/gpu/carver.h"
#include "backends/gpu/stack.h"
#include "backends/vulkan/device.h"
#include "backends/vulkan/matrix.h"
#include "backends/vulkan/memory.h"
#include "base/progress.h"
#include "graph/program.h"

namespace quern::vulkan {

/// Gives each weight a place on the device when it is first asked for, and later fills them all.
class WeightStore {
 public:
  /// The room for matrices that visit is taken from `working`.
  WeightStore(const Program& program, const Device& device, Heap& memory, Heap& working);
  ~WeightStore();
  WeightStore(const WeightStore&) = delete;
  WeightStore& operator=(const WeightStore&) = delete;

  MatrixLayout layout(const Stack& stack) const;
  Matrix matrix(const Stack& stack);
  /// f32, in the order of the matrix's rows. Null when no part has a bias.
  const float* bias(const Stack& stack);
  /// f32.
  const float* vector(WeightId id);

  /// Sends all but the matrices that visit.
  void upload(Context& context, int threads, const Progress& progress);
  /// Submits what fills the shared room with one of Program::visits. It need not wait for that.
  void bring(Context& context, int threads, int visit);

 private:
  /// Bytes that one thread prepares and sends at once.
  struct Parcel {
    const uint8_t* target;
    int64_t bytes;
    std::function<void(uint8_t*)> fill;
  };
  struct Visit {
    Carver room;
    std::vector<Parcel> parcels;
  };
  class Courier;
  using Key = std::vector<WeightId>;

  const uint8_t* place_matrix(const Stack& stack, int tiles);
  const float* place_floats(int64_t count, std::function<std::vector<float>()> values);
  void send(Context& context, int threads, const std::vector<Parcel>& parcels,
            const Progress& progress);

  const Program& program_;
  const Graph& graph_;
  bool keep_f32_;
  Heap& memory_;
  std::map<Key, Matrix> matrices_;
  std::map<Key, const float*> floats_;
  std::vector<Parcel> resident_;
  std::vector<Visit> visits_;
  int64_t room_bytes_ = 0;
  int64_t largest_parcel_ = 0;
  std::vector<std::unique_ptr<Courier>> couriers_;  // one for each thread
};

}  // namespace quern::vulkan
