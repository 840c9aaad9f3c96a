// The functions that models are written in. Each checks shapes and appends one op to a graph.
#pragma once

#include <optional>
#include <vector>

#include "base/weight.h"
#include "graph/graph.h"

namespace quern {

/// A value of a graph under construction, shaped [tokens, width].
struct Tensor {
  Graph* graph = nullptr;
  ValueId id = 0;

  int width() const { return graph->values[id].width; }
};

/// A linear layer's stored tensors.
struct Dense {
  Weight weight;
  std::optional<Weight> bias;
};

struct Rotary {
  std::vector<float> frequencies;  // one for each pair of a head
  float magnitude = 1;
};

struct AttentionOptions {
  int head_size = 0;
  std::optional<float> scale;  // 1 / sqrt(head_size) unless given
  Window window;
  std::optional<Weight> sinks;
};

struct ExpertLayers {
  Dense gate;
  Dense up;
  Dense down;
  int active = 0;
  Glu activation;
  std::optional<Weight> scales;  // one for each expert
};

Tensor embed(Graph& graph, const Weight& table);
/// Normalizes each head separately when the gain is as wide as a head.
Tensor rms_norm(Tensor x, const Weight& gain, float epsilon);
Tensor rope(Tensor x, const Rotary& rotary);
Tensor linear(Tensor x, const Dense& layer);
Tensor glu(Tensor gate, Tensor up, const Glu& activation = kSilu);
Tensor scale(Tensor x, float factor);
/// cap * tanh(x / cap).
Tensor soft_cap(Tensor x, float cap);
Tensor operator+(Tensor left, Tensor right);
Tensor attention(Tensor query, Tensor key, Tensor value, const AttentionOptions& options);
Tensor experts(Tensor x, Tensor scores, const ExpertLayers& layers);
/// From here on, only the rows whose result is asked for are computed.
Tensor wanted_rows(Tensor x);

}  // namespace quern
