#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backends/cuda/kernels/matrix.h"
#include "backends/cuda/uploader.h"
#include "backends/gpu/stack.h"
#include "base/progress.h"
#include "graph/graph.h"

namespace quern::cuda {

/// Gives each weight a place on the device when it is first asked for, and later fills them all.
class WeightStore {
 public:
  /// Each of Program::visits is laid out from the start of `room`.
  WeightStore(const Graph& graph, bool keep_f32, uint8_t* base,
              std::span<const std::vector<WeightId>> visits = {}, uint8_t* room = nullptr);

  /// What `matrix` would give, without a place.
  Matrix shape(const Stack& stack) const;
  Matrix matrix(const Stack& stack);
  /// f32, in the order of the matrix's rows. Null when no part has a bias.
  const float* bias(const Stack& stack);
  /// f32.
  const float* vector(WeightId id);

  int64_t bytes() const { return memory_.used(); }
  int64_t room_bytes() const;
  /// Fills all but the room.
  void upload(const Device& device, int threads, const Progress& progress) const;
  /// What brings the matrices of a visit, or of none.
  std::vector<Chunk> chunks(std::optional<int> visit) const;

 private:
  struct Key {
    std::vector<WeightId> ids;
    bool alternating = false;
    bool fp8 = false;

    auto operator<=>(const Key&) const = default;
  };
  struct Vector {
    float* target;
    std::function<std::vector<float>()> values;
  };

  std::optional<int> visit_of(WeightId id) const;
  const float* add_vector(const Key& key, int64_t count,
                          std::function<std::vector<float>()> values);

  const Graph& graph_;
  bool keep_f32_;
  Carver memory_;
  std::span<const std::vector<WeightId>> visits_;
  std::vector<Carver> rooms_;  // by visit
  std::map<Key, Matrix> matrices_;
  std::map<Key, Vector> vectors_;
};

/// The tiles that `rows` rows take.
inline int tiles_for(int64_t rows) {
  return static_cast<int>(ceil_div<int64_t>(rows, kTileRows));
}

}  // namespace quern::cuda
