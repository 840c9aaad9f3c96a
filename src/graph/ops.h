// The operations that networks are made of. Every value is a matrix, mostly with a row a token.
// Fields under "Fused" are filled only by the fusion pass, for backends that accept them.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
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
  /// When set, pairs turn by their token's coordinates: on axis 0 before the first of these pairs,
  /// on axis 1 before the second, and on axis 2 from there on.
  std::optional<std::array<int, 2>> axis_ends;
};

/// Clamping to these keeps a NaN.
struct Bounds {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool operator==(const Bounds&) const = default;
};

/// W x + b. For experts the weight is [experts, out, in] and the bias [experts, out].
struct Projection {
  WeightId weight = 0;
  std::optional<WeightId> bias;
  Bounds bounds;  // of the result; experts have none
};

/// A gated activation. With g = min(gate, limit), it is
/// g * sigmoid(sharpness * (g + cubic * g^3)) * (clamp(up, -limit, limit) + up_offset).
struct Glu {
  static constexpr float kNoLimit = 3e38F;
  float sharpness = 1;
  float limit = kNoLimit;
  float up_offset = 0;
  float cubic = 0;

  bool operator==(const Glu&) const = default;
};
constexpr Glu kSilu{};
/// The tanh form, since (1 + tanh z) / 2 = sigmoid(2 z).
constexpr Glu kGelu{.sharpness = 1.5957691F, .cubic = 0.044715F};

/// The keys that position p sees: p - behind to p + ahead, as far as its sequence reaches.
struct Window {
  static constexpr int kUnbounded = 1 << 30;
  int behind = kUnbounded;
  int ahead = 0;
  bool blocks = false;  // inside one of the batch's blocks, it also sees ahead to the block's end
};

enum class Function : uint8_t { relu, silu, sigmoid, tanh, gelu };  // gelu is the exact form

enum class Pooling : uint8_t {
  first,
  last,
  max,
  mean,
  root_mean,      // the sum over the root of the count
  weighted_mean,  // with weights 1, 2, 3, ... from the start of the sequence
};

/// The type of the rows that a batch supplies. A byte stands for its value, 0 to 255.
enum class Element : uint8_t { f32, u8 };

/// A strip is a picture that runs along a sequence: each token's row holds `lines` of its lines,
/// as [lines, columns, channels]. Past its edges it is zero.
struct StripKernel {
  struct Axis {
    int size = 1;  // in one input row; the output has size / stride
    int taps = 1;
    int stride = 1;
    int before = 0;  // output i starts at input i * stride - before
  };
  Axis lines;
  Axis columns;
  bool depthwise = false;  // each output channel reads only its own
};

/// What is done to each head of Q, K or V before attention, in this order.
struct HeadTransform {
  std::optional<RmsNorm> norm;
  std::optional<Rope> rope;
};

/// A value may be one picture, in raster order with its channels last: [height, width, channels].
/// It is cut into rows without regard to its lines, so a row may hold one pixel or many.
struct Raster {
  int height = 0;
  int width = 0;

  int64_t pixels() const { return int64_t{height} * width; }
  bool operator==(const Raster&) const = default;
};

/// A factor for each column, made from the columns of the step's one row of `source` from `column`
/// on.
struct Modulation {
  enum class Form : uint8_t { one_plus, tanh };
  ValueId source = 0;
  int column = 0;
  Form form = Form::one_plus;
};

namespace op {

/// The row of `table` for each token's id, or for its coordinate on `axis`.
struct Embed {
  WeightId table = 0;
  std::optional<int> axis;
  bool mapped = false;  // the table is not worth loading: its rows are fetched as they are needed
  ValueId output = 0;
};

/// The rows that the batch supplies to `port`, and elsewhere those of `rest`, or zeros.
struct Supply {
  int port = 0;
  std::optional<ValueId> rest;
  Element element = Element::f32;
  ValueId output = 0;
};

struct Norm {
  ValueId input = 0;
  RmsNorm norm;
  ValueId output = 0;
  // Fused:
  std::optional<Modulation> modulation;
  Bounds bounds;  // of the output
};

/// gain * x + bias, over each run of as many columns as the gain has. With an epsilon it is a layer
/// norm: each run is first brought to a mean of 0 and divided by sqrt(variance + epsilon).
struct Affine {
  ValueId input = 0;
  WeightId gain = 0;
  std::optional<WeightId> bias;
  std::optional<float> epsilon;
  ValueId output = 0;
};

struct Rotate {
  ValueId input = 0;
  Rope rope;
  ValueId output = 0;
};

struct Activate {
  ValueId gate = 0;
  ValueId up = 0;
  int up_column = 0;  // where its columns start in `up`, which may be wider than the gate
  Glu activation;
  ValueId output = 0;
};

struct Apply {
  ValueId input = 0;
  Function function = Function::relu;
  ValueId output = 0;
};

struct Clamp {
  ValueId input = 0;
  Bounds bounds;
  ValueId output = 0;
};

/// factor * x, and with a cap, cap * tanh(factor * x / cap).
struct Scale {
  ValueId input = 0;
  float factor = 1;
  std::optional<float> cap;
  ValueId output = 0;
};

struct Multiply {
  ValueId left = 0;
  ValueId right = 0;
  ValueId output = 0;
};

struct Modulate {
  ValueId input = 0;
  Modulation modulation;
  ValueId output = 0;
};

struct Add {
  ValueId left = 0;
  ValueId right = 0;
  ValueId output = 0;
  // Fused, to give factor * (left + right_norm(right)):
  std::optional<RmsNorm> right_norm;
  std::optional<Modulation> right_modulation;  // of that norm's result

  float factor = 1;
  std::optional<Norm> next;  // a norm of the output, which is kept too
};

/// One output for each projection of the input. Models write one projection at a time.
struct Linear {
  ValueId input = 0;
  std::vector<Projection> projections;
  std::vector<ValueId> outputs;
  // Fused:
  std::optional<Add> sum;           // computes the input, which is kept too
  std::optional<RmsNorm> norm;      // of the whole input row
  std::optional<Glu> activation;    // the projections are gate and up, and have one output
  std::optional<Activate> gating;   // takes the only projection as its gate, and gives the output
  std::optional<ValueId> residual;  // added to the only output
  Bounds bounds;                    // of the activation's output
};

struct Convolve {
  ValueId input = 0;
  WeightId weight = 0;  // one row of [line taps, column taps, in, out]; depthwise, without `in`
  StripKernel kernel;
  ValueId output = 0;
};

/// A convolution of a picture, which is zero past its edges. With a stride of 1 the taps are
/// centred; with 2 they start at pixel (2 y, 2 x), and the result is half as high and wide.
struct Filter {
  ValueId input = 0;
  Raster raster;          // of the input
  Projection projection;  // [out, taps * taps * in], with the channel varying fastest
  int taps = 3;           // on each side: 1 or 3
  int stride = 1;
  ValueId output = 0;
  // Fused:
  std::optional<ValueId> residual;
};

/// Makes each pixel of a picture two by two.
struct Enlarge {
  ValueId input = 0;
  Raster raster;  // of the input
  int channels = 0;
  ValueId output = 0;
};

/// Brings each group of adjacent channels to a mean of 0 over the whole picture, and divides it by
/// sqrt(variance + epsilon). Then each channel has its own gain and bias.
struct GroupNorm {
  ValueId input = 0;
  Raster raster;
  int groups = 1;
  WeightId gain = 0;
  WeightId bias = 0;
  float epsilon = 0;
  ValueId output = 0;
  // Fused:
  bool silu = false;  // of the result
};

/// Stores the step's keys and values in a cache, then takes softmax(scale * q.k) v over the window.
/// Query head h reads cached head h / (heads / kv_heads). The queries may be the wanted rows alone.
struct Attention {
  ValueId query = 0;
  // Without these, it reads what an earlier op of the step has stored.
  std::optional<ValueId> key;
  std::optional<ValueId> value;
  int cache = 0;  // indexes Graph::caches, which gives the head size and the cached heads
  float scale = 1;
  Window window;
  std::optional<WeightId> sinks;  // [heads]: an unscaled score that has no value
  /// One row of [window.behind + 1, cached heads, head size]: entry d is added to the key d
  /// positions back. Only for short causal windows over whole sequences, with no sinks.
  std::optional<WeightId> relative_keys;
  std::optional<float> cap;  // only with relative keys: a score s becomes cap * tanh(s / cap)
  ValueId output = 0;
  // Fused:
  HeadTransform query_transform;
  HeadTransform key_transform;
  HeadTransform value_transform;
  Bounds bounds;  // of the output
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

/// For each wanted row, reduces the rows from its pool's start up to it, in each way side by side.
struct Pool {
  ValueId input = 0;
  std::vector<Pooling> poolings;
  ValueId output = 0;
};

/// Stands for a run of ops that another device computes. See Executor::hand_off_to.
struct Handoff {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

}  // namespace op

using Op = std::variant<op::Embed, op::Supply, op::Norm, op::Affine, op::Rotate, op::Activate,
                        op::Apply, op::Clamp, op::Scale, op::Multiply, op::Modulate, op::Add,
                        op::Linear, op::Convolve, op::Filter, op::Enlarge, op::GroupNorm,
                        op::Attention, op::Experts, op::Narrow, op::Pool, op::Handoff>;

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
