#include "checkpoint/gpt_oss_layouts.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/error.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/metal.h"
#include "checkpoint/renaming.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

std::string replaced(std::string name, std::string_view from, std::string_view to) {
  return name.replace(name.rfind(from), from.size(), to);
}

// Lists some outputs of a fused projection, or of its bias, as a tensor of their own.
void add_outputs(Checkpoint& checkpoint, const std::string& name, const Weight& fused,
                 int64_t first, int64_t count, int64_t step) {
  Weight part = name.ends_with(".bias") ? slice_columns(fused, first, count, step)
                                        : slice_rows(fused, first, count, step);
  add_tensor(checkpoint, name, std::move(part));
}

void require_outputs(const Checkpoint& checkpoint, const std::string& name, const Weight& fused,
                     int64_t expected) {
  const int64_t outputs = name.ends_with(".bias") ? fused.columns : fused.rows;
  if (outputs == expected) return;
  fail(Fault::bad_input, "{}: tensor {} has {} outputs; the config calls for {}",
       checkpoint.path.string(), printable(fused.name), outputs, expected);
}

void add_qkv(Checkpoint& checkpoint, const std::string& name, const Weight& fused) {
  const Config& config = checkpoint.config;
  const int64_t head = config.count("head_dim");
  const int64_t q = head * config.count("num_attention_heads");
  const int64_t kv = head * config.count("num_key_value_heads");
  require_outputs(checkpoint, name, fused, q + 2 * kv);
  add_outputs(checkpoint, replaced(name, "qkv", "q"), fused, 0, q, 1);
  add_outputs(checkpoint, replaced(name, "qkv", "k"), fused, q, kv, 1);
  add_outputs(checkpoint, replaced(name, "qkv", "v"), fused, q + kv, kv, 1);
}

void add_gate_up(Checkpoint& checkpoint, const std::string& name, const Weight& fused) {
  const int64_t width = checkpoint.config.count("intermediate_size");
  require_outputs(checkpoint, name, fused, 2 * width);
  add_outputs(checkpoint, replaced(name, "gate_up", "gate"), fused, 0, width, 2);
  add_outputs(checkpoint, replaced(name, "gate_up", "up"), fused, 1, width, 2);
}

void add_unfused(Checkpoint& checkpoint, const std::string& name, const Weight& weight) {
  if (name.find(".qkv_proj.") != std::string::npos) {
    add_qkv(checkpoint, name, weight);
  } else if (name.find(".gate_up_proj.") != std::string::npos) {
    add_gate_up(checkpoint, name, weight);
  } else {
    add_tensor(checkpoint, name, weight);
  }
}

struct Yarn {
  double factor = 1;
  int original_context = 0;
  double beta_fast = kYarnBetaFast;
  double beta_slow = kYarnBetaSlow;
};

Config rope_scaling(const Yarn& yarn) {
  Config scaling;
  scaling.set("rope_type", "yarn");
  scaling.set("factor", yarn.factor);
  scaling.set("original_max_position_embeddings", yarn.original_context);
  scaling.set("beta_fast", yarn.beta_fast);
  scaling.set("beta_slow", yarn.beta_slow);
  scaling.set("truncate", false);
  return scaling;
}

// Most keys are already Hugging Face's.
Config translate_original(const Config& original) {
  const Yarn yarn{.factor = original.number("rope_scaling_factor"),
                  .original_context = original.count("initial_context_length"),
                  .beta_fast = original.number("rope_ntk_beta", kYarnBetaFast),
                  .beta_slow = original.number("rope_ntk_alpha", kYarnBetaSlow)};
  Config config = original;
  config.set("model_type", "gpt_oss");
  config.set("num_local_experts", original.count("num_experts"));
  config.set("num_experts_per_tok", original.count("experts_per_token"));
  config.set("max_position_embeddings",
             std::round(yarn.original_context * std::max(yarn.factor, 1.0)));
  config.set("rms_norm_eps", 1e-5);
  config.set("swiglu_limit", original.number("swiglu_limit", kSwigluLimit));
  if (yarn.factor > 1) config.set("rope_scaling", rope_scaling(yarn));
  return config;
}

// The file keeps only what YaRN's settings were turned into, as f32. This works backwards.
Yarn recover_yarn(const MetalHeader& header) {
  const auto snapped = [](double value) {
    return std::abs(value - std::round(value)) < 1e-5 * value ? std::round(value) : value;
  };
  const double context = std::round(double{header.inverse_factor} * header.context);
  const auto beta_at = [&](double ramp) {
    const double pair = (ramp - header.ramp_offset) / header.ramp_slope;
    const double frequency = std::pow(header.rope_base, -2 * pair / header.head);
    return snapped(context * frequency / (2 * std::numbers::pi));
  };
  return {snapped(1.0 / header.inverse_factor), static_cast<int>(context), beta_at(0), beta_at(1)};
}

Config translate_metal(const MetalFile& file, std::string source) {
  const MetalHeader& header = file.header();
  Config config = Config::empty(std::move(source));
  config.set("model_type", "gpt_oss");
  config.set("vocab_size", file.vocabulary_size());
  config.set("max_position_embeddings", header.context);
  config.set("num_hidden_layers", header.layers);
  config.set("num_local_experts", header.experts);
  config.set("num_experts_per_tok", header.active_experts);
  config.set("hidden_size", header.hidden);
  config.set("intermediate_size", header.expert_width);
  config.set("swiglu_limit", header.swiglu_limit);
  config.set("head_dim", header.head);
  config.set("num_attention_heads", header.heads);
  config.set("num_key_value_heads", header.kv_heads);
  config.set("sliding_window", header.window);
  config.set("rope_theta", header.rope_base);
  config.set("rms_norm_eps", header.norm_epsilon);
  Config scaling = rope_scaling(recover_yarn(header));
  scaling.set("attention_factor", header.attention_factor);
  config.set("rope_scaling", scaling);
  return config;
}

}  // namespace

void adapt_gpt_oss(Checkpoint& checkpoint) {
  for (const auto& [name, weight] : std::exchange(checkpoint.tensors, {})) {
    if (name.ends_with("_proj")) {  // experts saved as floats are [experts, in, out]
      const bool floats = is_float(weight.encoding.type);
      add_unfused(checkpoint, name + ".weight", floats ? transposed(weight) : weight);
    } else if (name.ends_with("_proj_bias")) {
      add_unfused(checkpoint, replaced(name, "_bias", ".bias"), weight);
    } else {
      add_tensor(checkpoint, name, weight);
    }
  }
}

bool is_original_gpt_oss(const Checkpoint& checkpoint) {
  return checkpoint.config.has("experts_per_token") && !checkpoint.config.has("model_type");
}

void adapt_original_gpt_oss(Checkpoint& checkpoint) {
  checkpoint.format = "gpt-oss original";
  checkpoint.config = translate_original(checkpoint.config);
  for (const auto& [name, weight] : std::exchange(checkpoint.tensors, {})) {
    add_unfused(checkpoint, kOriginalNames.apply(name), weight);
  }
}

Checkpoint open_metal(const std::filesystem::path& file) {
  const MetalFile metal(file);
  const std::vector<Weight> weights = metal.weights();
  Checkpoint checkpoint{
      .path = file, .format = "gpt-oss Metal", .config = translate_metal(metal, file.string())};
  for (const Weight& weight : weights) {
    add_unfused(checkpoint, kOriginalNames.apply(weight.name), weight);
  }
  // The file folds the scores' 1/8 into Q and K.
  for (auto& [name, weight] : checkpoint.tensors) {
    if (name.find(".q_proj.") != std::string::npos) weight.encoding.multiplier = 2;
    if (name.find(".k_proj.") != std::string::npos) weight.encoding.multiplier = 4;
  }
  mark_paired_heads(checkpoint);
  return checkpoint;
}

}  // namespace quern
