// The inner loops, compiled once for each instruction set. None of them knows of threads or graphs.
#pragma once

#include <cstdint>
#include <numbers>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "backends/cpu/head_layout.h"
#include "backends/cpu/layout.h"
#include "graph/batch.h"
#include "graph/ops.h"

namespace quern::cpu {

constexpr float kLog2E = std::numbers::log2e_v<float>;

/// The most tokens that meet a panel in one go: few enough that their sums stay in the first cache
/// and their operand in the second.
constexpr int kBlockTokens = 96;
/// Every kernel's tile of tokens divides this.
constexpr int kLargestTile = 12;

/// The most room that a run of one token's activations takes, once rounded for integer products.
constexpr int kRoundedRunBytes = 84;

/// An operand is activations in the form that a layout's kernels read: tiles of a few tokens, each
/// stored as [run][token]. This is the room that a token takes.
inline int64_t operand_bytes(const Layout& layout) {
  return ceil_div(layout.columns, kRun) *
         static_cast<int64_t>(layout.scheme ? kRoundedRunBytes : kRun * sizeof(float));
}

struct Normalization {
  const float* gain = nullptr;  // none leaves the row as it is
  float epsilon = 0;
};

/// multiplier * (panel x operand) + bias, within bounds.
struct PanelProduct {
  const Layout* layout = nullptr;
  const uint8_t* panel = nullptr;
  const uint8_t* operand = nullptr;
  float multiplier = 1;
  const float* bias = nullptr;
  Bounds bounds;
};

/// One panel's part of the output for one block of tokens.
struct PanelJob {
  PanelProduct product;
  PanelProduct up;  // if it has a panel, `product` is its gate
  Glu activation;
  int tokens = 0;
  int rows = 0;  // those of the panel that are not padding
  const float* residual = nullptr;
  float* output = nullptr;
  int64_t stride = 0;  // of the residual and the output
};

/// The most queries that share one pass over the cache.
constexpr int kBlockQueries = 48;

/// Every query's softmax starts afresh at each multiple of this many positions, and the segments'
/// partial results are merged in order. So its bits are the same whether one thread walks the
/// segments or each has its own, and whichever queries it is computed with.
constexpr int kSegmentKeys = 4 * kPageSize;

/// Positions in a sequence.
struct KeyRange {
  int first = 0;
  int end = 0;
};

/// Some queries of one span against some keys of one cached head. Query q is head q % group of the
/// span's row of queries q / group.
struct AttentionJob {
  HeadLayout head;
  const float* queries = nullptr;  // the group's first head in the span's first row
  int64_t query_stride = 0;
  int group = 0;
  int first_query = 0;
  int query_count = 0;
  const KeyRange* sights = nullptr;  // what each row sees; neither end ever falls
  float scale = 1;                   // of scores, which are exponents of two
  KeyRange keys;
  const int32_t* pages = nullptr;  // from the page of the first key on
  const uint8_t* cache = nullptr;  // this head in page 0
  int64_t page_stride = 0;
  // Room for each query:
  float* operand = nullptr;   // its size, rounded up to whole runs
  float* scores = nullptr;    // a segment's keys
  float* segment = nullptr;   // as much as the operand
  float* partials = nullptr;  // its result
};

/// One head of one token against its own key and those just before it, straight from their rows.
struct NearbyJob {
  int size = 0;
  int keys = 0;
  const float* query = nullptr;
  const float* key = nullptr;  // the token's own
  const float* value = nullptr;
  const float* relative_key = nullptr;  // for a distance of 0
  int64_t stride = 0;                   // of all three
  float scale = 1;
  std::optional<float> cap;
  float* output = nullptr;
};

/// Adds one tap of a convolution to some pixels in a line.
struct TapJob {
  int pixels = 0;
  int inputs = 0;  // channels
  int outputs = 0;
  const float* input = nullptr;
  int input_stride = 0;
  const float* weights = nullptr;  // [input][output]
  float* output = nullptr;         // [pixel][output]
};

struct Kernels {
  std::string_view name;
  int lanes;
  int integer_tile;  // the tokens in a full tile of an operand
  int float_tile;
  bool multiplies_pairs;  // of bf16, so that operands for bf16 weights hold bf16

  int tile(const Layout& layout) const { return layout.scheme ? integer_tile : float_tile; }

  /// Makes one tile of an operand from a row for each of its tokens.
  void (*prepare)(const Layout&, std::span<const float* const> rows, Normalization, uint8_t* tile);
  void (*project)(const PanelJob&);
  /// Puts one head of a token into a slot of `page`. Neighbouring slots share bytes: an even slot
  /// must be written before the next, and not at the same time.
  void (*remember)(const HeadLayout&, const float* key, const float* value, int slot,
                   uint8_t* page);
  void (*attend)(const AttentionJob&);
  /// Takes a later segment's partial result into `partial`.
  void (*merge)(const HeadLayout&, const float* later, float* partial);
  /// Divides by the sum of weights, to which the sink adds that power of two.
  void (*conclude)(const HeadLayout&, const float* partial, float sink, float* out);
  void (*attend_nearby)(const NearbyJob&);

  void (*normalize)(const float* in, int size, Normalization, float* out);
  /// To a mean of 0, and divided by sqrt(variance + epsilon).
  void (*standardize)(const float* in, int size, float epsilon, float* out);
  /// `turn` is a head's cosines, then its sines.
  void (*rotate)(const float* in, int size, const float* turn, float magnitude, float* out);
  void (*activate)(const float* gate, const float* up, int size, const Glu&, float* out);
  void (*apply)(const float* in, int size, Function, float* out);
  void (*clamp)(const float* in, int size, const Bounds&, float* out);
  /// cap * tanh(factor * in / cap).
  void (*soft_cap)(const float* in, float factor, float cap, int size, float* out);
  /// out = base + scale * term. No base is zero, and it may be `out`.
  void (*add_scaled)(const float* base, float scale, const float* term, int size, float* out);
  /// out = base + left * right, with the same rules for the base.
  void (*add_product)(const float* base, const float* left, const float* right, int size,
                      float* out);
  void (*add_tap)(const TapJob&);
  /// out = max(out, in), where a NaN is the largest.
  void (*keep_larger)(const float* in, int size, float* out);
};

/// Those that this machine can run, best first.
std::vector<const Kernels*> available_kernels();

}  // namespace quern::cpu
