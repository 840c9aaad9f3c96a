// The operations that networks are made of. Every value is a matrix with one row for each token.
// Fields under "Fused" are filled only by the fusion pass, for backends that accept them.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

namespace quern {

using ValueId = int;   // indexes Graph::values
using WeightId = int;  // indexes Graph::weights

/// gain * x / sqrt(mean(x^2) + epsilon), over each run of as many columns as the gain has.
struct RmsNorm {
  WeightId gain = 0;
  float epsilon = 0;
};

/// Turns columns i and i + head/2 of each head by position * frequencies[i], an f32 product, and
/// scales the result by `magnitude`.
struct Rope {
  WeightId frequencies = 0;  // [head / 2]
  float magnitude = 1;
};

/// W x + b. For experts the weight is [experts, out, in] and the bias [experts, out].
struct Projection {
  WeightId weight = 0;
  std::optional<WeightId> bias;
};

/// A gated activation. With g = min(gate, limit), it is
/// g * sigmoid(sharpness * (g + cubic * g^3)) * (clamp(up, -limit, limit) + up_offset).
struct Glu {
  static constexpr float kNoLimit = 3e38F;
  float sharpness = 1;
  float limit = kNoLimit;
  float up_offset = 0;
  float cubic = 0;
};
constexpr Glu kSilu{};
/// The tanh form, since (1 + tanh z) / 2 = sigmoid(2 z).
constexpr Glu kGelu{.sharpness = 1.5957691F, .cubic = 0.044715F};

/// The keys that position p sees: p - behind to p + ahead, as far as its sequence reaches.
struct Window {
  static constexpr int kUnbounded = 1 << 30;
  int behind = kUnbounded;
  int ahead = 0;
};

/// What is done to each head of Q or K before attention, in this order.
struct HeadTransform {
  std::optional<RmsNorm> norm;
  std::optional<Rope> rope;
};

namespace op {

/// The row of `table` for each of the batch's tokens.
struct Embed {
  WeightId table = 0;
  ValueId output = 0;
};

struct Norm {
  ValueId input = 0;
  RmsNorm norm;
  ValueId output = 0;
};

struct Rotate {
  ValueId input = 0;
  Rope rope;
  ValueId output = 0;
};

/// One output for each projection of the input. Models write one projection at a time.
struct Linear {
  ValueId input = 0;
  std::vector<Projection> projections;
  std::vector<ValueId> outputs;
  // Fused:
  std::optional<RmsNorm> norm;      // of the whole input row
  std::optional<Glu> activation;    // the projections are gate and up, and have one output
  std::optional<ValueId> residual;  // added to the only output
};

struct Activate {
  ValueId gate = 0;
  ValueId up = 0;
  Glu activation;
  ValueId output = 0;
};

/// factor * x, and with a cap, cap * tanh(factor * x / cap).
struct Scale {
  ValueId input = 0;
  float factor = 1;
  std::optional<float> cap;
  ValueId output = 0;
};

struct Add {
  ValueId left = 0;
  ValueId right = 0;
  ValueId output = 0;
};

/// Stores the step's keys and values in a cache, then takes softmax(scale * q.k) v over the window.
/// Query head h reads cached head h / (heads / kv_heads). Ops with the same keys share a cache.
struct Attention {
  ValueId query = 0;
  ValueId key = 0;
  ValueId value = 0;
  int cache = 0;  // indexes Graph::caches, which gives the head size and the cached heads
  float scale = 1;
  Window window;
  std::optional<WeightId> sinks;  // [heads]: an unscaled score that has no value
  ValueId output = 0;
  // Fused:
  HeadTransform query_transform;
  HeadTransform key_transform;
};

/// Picks the `active` experts with the highest scores (the lower index on a tie) and sums
/// down(activation(gate x, up x)) over them, weighted by the softmax of their scores alone and by
/// their scales.
struct Experts {
  ValueId input = 0;
  ValueId scores = 0;
  int active = 0;
  Projection gate;
  Projection up;
  Projection down;
  Glu activation;
  std::optional<WeightId> scales;  // [experts]
  ValueId output = 0;
  // Fused:
  std::optional<RmsNorm> norm;
  std::optional<ValueId> residual;
};

/// Keeps the rows that the batch wants.
struct Narrow {
  ValueId input = 0;
  ValueId output = 0;
};

}  // namespace op

using Op = std::variant<op::Embed, op::Norm, op::Rotate, op::Linear, op::Activate, op::Scale,
                        op::Add, op::Attention, op::Experts, op::Narrow>;

std::vector<ValueId> inputs_of(const Op& op);
std::vector<ValueId> outputs_of(const Op& op);
std::vector<WeightId> weights_of(const Op& op);
void replace_input(Op& op, ValueId from, ValueId to);

/// Builds a visitor from one lambda for each case.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace quern
