#include "models/rotary.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "base/error.h"
#include "checkpoint/file_checks.h"

namespace quern {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Every scheme slows some pairs down by `factor`. This gives each pair's share of that, from 0
// to 1.
using Ramp = std::function<double(int pair, double frequency)>;

Ramp llama3_ramp(const Config& scaling) {
  const double context = scaling.count("original_max_position_embeddings");
  const double low = scaling.number("low_freq_factor");
  const double high = scaling.number("high_freq_factor");
  return [=](int, double frequency) {
    const double turns = context * frequency / kTurn;
    if (turns <= low) return 1.0;
    return turns >= high ? 0.0 : (high - turns) / (high - low);
  };
}

Ramp yarn_ramp(const Config& config, const Config& scaling, int head_size, double base) {
  const char* key = "original_max_position_embeddings";
  const double context =
      scaling.has(key) ? scaling.count(key) : config.count("max_position_embeddings");
  const auto pair_making = [&](double turns) {
    return head_size / 2.0 * std::log(context / (turns * kTurn)) / std::log(base);
  };
  double low = pair_making(scaling.number("beta_fast", 32));
  double high = pair_making(scaling.number("beta_slow", 1));
  // gpt-oss was trained on the unrounded ramp, whether or not its config says so.
  if (scaling.flag("truncate", config.text("model_type") != "gpt_oss")) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::max(std::min(high, head_size - 1.0), low + 0.001);
  return [=](int pair, double) { return std::clamp((pair - low) / (high - low), 0.0, 1.0); };
}

double yarn_magnitude(const Config& scaling, double factor) {
  const auto magnitude = [&](double strength) {
    return 1 + 0.1 * strength * std::log(std::max(factor, 1.0));
  };
  const double upper = scaling.number("mscale", 0);
  const double lower = scaling.number("mscale_all_dim", 0);
  return scaling.number("attention_factor", upper != 0 && lower != 0
                                                ? magnitude(upper) / magnitude(lower)
                                                : magnitude(1));
}

// GGUF stores some schemes as a tensor of divisors, which is then named `stored`.
Rotary rotary_from(const Checkpoint& checkpoint, const Config& config, const Config& scaling,
                   const std::string& stored, int head_size, double default_base) {
  const std::string type = scaling.text("rope_type", scaling.text("type", "default"));
  const double base = scaling.number("rope_theta", config.number("rope_theta", default_base));
  const double factor = type == "default" ? 1 : scaling.number("factor", 1);
  if (base <= 1 || factor <= 0) {
    fail(Fault::bad_input, "{}: rope_theta {} and factor {} give no rotation", config.source(),
         base, factor);
  }
  // In the proportional scheme the slowest pairs stand still, and the others keep their places.
  const double turning =
      scaling.number("partial_rotary_factor", config.number("partial_rotary_factor", 1));
  if (head_size % 2 != 0 || (turning != 1 && type != "proportional")) {
    fail(Fault::unsupported, "{}: rotating only part of each head is not supported",
         config.source());
  }

  Rotary rotary;
  Ramp ramp = [](int, double) { return 1.0; };
  if (type == "llama3") {
    ramp = llama3_ramp(scaling);
  } else if (type == "yarn") {
    ramp = yarn_ramp(config, scaling, head_size, base);
    rotary.magnitude = static_cast<float>(yarn_magnitude(scaling, factor));
  } else if (type != "default" && type != "linear" && type != "proportional") {
    fail(Fault::unsupported,
         "{}: RoPE scaling {} is not supported; linear, llama3, yarn and proportional are",
         config.source(), printable(type));
  }

  const std::vector<float> divisors = checkpoint.has(stored)
                                          ? unpack(checkpoint.tensor(stored, {head_size / 2}))
                                          : std::vector(head_size / 2, 1.0F);
  for (int pair = 0; pair < head_size / 2; ++pair) {
    const double frequency =
        pair + 1 <= turning * head_size / 2 ? std::pow(base, -2.0 * pair / head_size) : 0;
    const double slowed = ramp(pair, frequency);
    rotary.frequencies.push_back(
        static_cast<float>(frequency * (1 - slowed + slowed / factor) / divisors[pair]));
  }
  return rotary;
}

}  // namespace

Rotary read_rotary(const Checkpoint& checkpoint, int head_size, double default_base) {
  const Config& config = checkpoint.config;
  const Config scaling =
      config.section(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  return rotary_from(checkpoint, config, scaling, "rope.frequency_divisors", head_size,
                     default_base);
}

Rotary read_layer_rotary(const Checkpoint& checkpoint, const Config& config,
                         const std::string& kind, int head_size) {
  const Config scaling = config.section("rope_parameters").section(kind);
  return rotary_from(checkpoint, config, scaling, "rope." + kind + ".frequency_divisors", head_size,
                     scaling.number("rope_theta"));
}

}  // namespace quern
