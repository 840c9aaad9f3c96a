// The functions that models are written in. Each checks shapes and appends one op to a graph.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/weight.h"
#include "graph/graph.h"

namespace quern {

/// A value of a graph under construction, shaped [tokens, width].
struct Tensor {
  Graph* graph = nullptr;
  ValueId id = 0;

  Rows rows() const { return graph->values[id].rows; }
  int width() const { return graph->values[id].width; }
};

/// A linear layer's stored tensors.
struct Dense {
  Weight weight;
  std::optional<Weight> bias;
  Bounds bounds;  // of the result
};

struct Rotary {
  std::vector<float> frequencies;  // one for each pair of a head
  float magnitude = 1;
  std::optional<std::array<int, 2>> axis_ends;  // see Rope
};

struct AttentionOptions {
  int head_size = 0;
  std::optional<float> scale;  // 1 / sqrt(head_size) unless given
  Window window;
  std::optional<Weight> sinks;
  std::optional<Weight> relative_keys;  // see op::Attention
  std::optional<float> cap;
};

struct ExpertLayers {
  Dense gate;
  Dense up;
  Dense down;
  int active = 0;
  Glu activation;
  std::optional<Weight> scales;  // one for each expert
};

struct EmbedOptions {
  Rows rows = Rows::tokens;
  std::optional<int> axis;  // looks up that coordinate instead of the token's id
  bool mapped = false;      // for a table that is too large to be worth loading
};

Tensor embed(Graph& graph, const Weight& table, const EmbedOptions& options = {});
/// Rows that come with the batch. Each `input`, `condition` and `splice` takes the next port.
Tensor input(Graph& graph, int width, Element element = Element::f32);
/// One row for the whole step.
Tensor condition(Graph& graph, int width);
/// `x`, with any rows that come with the batch in place of its own.
Tensor splice(Tensor x);

// These three take each head separately when the gain is as wide as a head.
Tensor rms_norm(Tensor x, const Weight& gain, float epsilon);
Tensor layer_norm(Tensor x, const Weight& gain, const std::optional<Weight>& bias, float epsilon);
/// gain * x + bias.
Tensor affine(Tensor x, const Weight& gain, const std::optional<Weight>& bias = {});

Tensor rope(Tensor x, const Rotary& rotary);
Tensor linear(Tensor x, const Dense& layer);
/// `weight` is one row of [line taps, column taps, in, out], without `in` if it is depthwise.
Tensor convolve(Tensor x, const Weight& weight, const StripKernel& kernel);
/// With `up_column`, the gate meets the columns of a wider `up` from there on.
Tensor glu(Tensor gate, Tensor up, const Glu& activation = kSilu,
           std::optional<int> up_column = {});
Tensor apply(Tensor x, Function function);
/// Clamping one value to the same bounds twice gives the same value, so its readers can be joined.
Tensor clamp(Tensor x, const Bounds& bounds);
Tensor scale(Tensor x, float factor);
/// cap * tanh(x / cap).
Tensor soft_cap(Tensor x, float cap);
/// Multiplies every row by factors made from the columns of `source`, one row, from `column` on.
Tensor modulate(Tensor x, Tensor source, int column, Modulation::Form form);
Tensor operator+(Tensor left, Tensor right);
Tensor operator*(Tensor left, Tensor right);
/// Given the keys and values of an earlier call, it shares that call's cache.
Tensor attention(Tensor query, Tensor key, Tensor value, const AttentionOptions& options);
Tensor experts(Tensor x, Tensor scores, const ExpertLayers& layers);
/// From here on, only the rows whose result is asked for are computed.
Tensor wanted_rows(Tensor x);
/// A row for each of the batch's pools, with the poolings side by side.
Tensor pool(Tensor x, const std::vector<Pooling>& poolings);

/// A value that is one picture, so every step of its graph has just `rows` tokens.
struct Planes {
  Tensor values;
  int rows = 0;
  Raster raster;

  int channels() const {
    return static_cast<int>(int64_t{rows} * values.width() / raster.pixels());
  }
  /// The same picture with other values, such as a sum or an activation.
  Planes with(Tensor other) const { return {other, rows, raster}; }
};

/// The weight is [out, taps * taps * in]; see op::Filter.
Planes filter(const Planes& x, const Dense& layer, int stride = 1);
Planes enlarge(const Planes& x);
Planes group_norm(const Planes& x, int groups, const Weight& gain, const Weight& bias,
                  float epsilon);

}  // namespace quern
