// A graph lowered for one backend: fused, and given fixed memory, once for each size of step.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/batch.h"
#include "graph/graph.h"

namespace quern {

class Backend;

/// The largest batch that a plan takes.
struct Bucket {
  int tokens = 0;
  int wanted = 0;
  bool decode = false;  // every span is one token, every row is wanted, and none is supplied

  int rows(Rows kind) const {
    if (kind == Rows::one) return 1;
    return kind == Rows::tokens ? tokens : wanted;
  }
  bool holds(const Batch& batch) const;
};

enum class Precision : uint8_t { f32, bf16 };

/// Where a value lives in the arena: rows of its width, without gaps.
struct Slot {
  static constexpr int64_t kAlignment = 256;
  int64_t offset = -1;  // -1: fused away
  Precision precision = Precision::f32;
};

struct Plan {
  Bucket bucket;
  std::vector<Op> ops;      // an op's outputs never overlap its inputs
  std::vector<Slot> slots;  // by ValueId, which means the same in the graph and all its plans
  ValueId output = 0;
  int64_t arena_bytes = 0;
};

/// Bounds on what any batch refers to.
struct Capacity {
  int spans = 1;
  std::vector<int> pages;  // in each cache group's pool
  int page_entries = 0;    // in one PageTable
  int adjustments = 0;
};

struct Program {
  Graph graph;
  std::vector<Plan> plans;
  Capacity capacity;
  /// Matrices that stay in their files. They come to the device in sets, for each step that reads
  /// them, and the sets take turns in one room. A plan reads any of the sets, in this order, and
  /// has finished with one before it reads the next. An op's matrices are in one set or in none.
  std::vector<std::vector<WeightId>> visits;

  int pages_of(const Cache& cache) const {
    return cache.elsewhere ? 0 : capacity.pages[cache.group];
  }
  /// The visit whose matrices an op reads, if any.
  std::optional<int> visit_of(const Op& op) const;
  /// Plans take turns in one arena.
  int64_t arena_bytes() const;
  /// The most that any plan holds.
  int most_rows(Rows kind) const;
  /// An empty batch that can grow to the largest step without allocating, masks aside.
  Batch roomy_batch() const;
  /// The first plan that holds `batch`.
  int plan_for(const Batch& batch) const;
};

/// Fails, naming the op, if the backend cannot run the graph. List buckets from small to large.
std::vector<Plan> lower(const Graph& graph, const Backend& backend,
                        std::span<const Bucket> buckets);

}  // namespace quern
