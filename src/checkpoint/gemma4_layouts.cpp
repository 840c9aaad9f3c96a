#include "checkpoint/gemma4_layouts.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/renaming.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

constexpr std::string_view kDecoderSuffix = "_text";
constexpr int kGlobalHead = 512;

// The size of a head, and the number of KV heads.
using Heads = std::pair<int, int>;

// Recent transformers saves what differs in each layer, under the layer's zero-padded number.
Heads resaved_global_heads(const Config& text, const Heads& sliding) {
  const Config overrides = text.section("per_layer_config");
  std::map<int, Heads> listed;
  for (const std::string& key : overrides.keys()) {
    int index = -1;
    std::from_chars(key.data(), key.data() + key.size(), index);
    const Config layer = overrides.section(key);
    for (const std::string& setting : layer.keys()) {
      if (setting == "head_dim" || setting == "num_key_value_heads") continue;
      fail(Fault::unsupported, "{}: only head_dim and num_key_value_heads may vary, not {}",
           layer.source(), printable(setting));
    }
    listed[index] = {layer.count("head_dim", sliding.first),
                     layer.count("num_key_value_heads", sliding.second)};
  }
  std::optional<Heads> global;
  const std::vector<std::string> types = text.texts("layer_types");
  for (int index = 0; index < std::ssize(types); ++index) {
    const Heads heads = listed.contains(index) ? listed.at(index) : sliding;
    const bool full = types[index] == "full_attention";
    if (full && !global) global = heads;
    if (heads == (full ? *global : sliding)) continue;
    fail(Fault::unsupported, "{}: layer {} has other heads than the rest of its type",
         overrides.source(), index);
  }
  return global.value_or(sliding);
}

Heads global_heads(const Config& text) {
  const Heads sliding{text.count("head_dim"), text.count("num_key_value_heads")};
  if (text.has("per_layer_config")) return resaved_global_heads(text, sliding);
  const bool own_count = text.flag("attention_k_eq_v", false);
  return {text.count("global_head_dim", kGlobalHead),
          own_count ? text.count("num_global_key_value_heads", sliding.second) : sliding.second};
}

void normalize_config(Config& config) {
  const std::string type = config.text("model_type");
  const bool bare = type.ends_with(kDecoderSuffix);
  Config text = bare ? config : config.section("text_config");
  const auto [head, kv_heads] = global_heads(text);
  text.set("global_head_dim", head);
  text.set("num_global_key_value_heads", kv_heads);
  text.set("per_layer_config", nullptr);
  if (text.index("hidden_size_per_layer_input", 0) == 0) {
    text.set("hidden_size_per_layer_input", nullptr);
  }
  config.set("text_config", text);
  if (bare) config.set("model_type", type.substr(0, type.size() - kDecoderSuffix.size()));
}

// Lists the rows of a fused projection, from `first` on, as two projections of one size.
void add_halves(Checkpoint& checkpoint, const Weight& fused, int64_t first,
                const std::string& lower, const std::string& upper) {
  const int64_t half = (fused.rows - first) / 2;
  if (half < 1 || first + 2 * half != fused.rows) {
    fail(Fault::bad_input, "{}: tensor {} has {} outputs, which do not divide among its parts",
         checkpoint.path.string(), printable(fused.name), fused.rows);
  }
  add_tensor(checkpoint, lower, slice_rows(fused, first, half));
  add_tensor(checkpoint, upper, slice_rows(fused, first + half, half));
}

void add_unfused(Checkpoint& checkpoint, const std::string& name, const Weight& weight) {
  constexpr std::string_view kFused = "gate_up_proj.weight";
  if (name.starts_with("model.layers.") && name.ends_with(kFused)) {
    const std::string module = name.substr(0, name.size() - kFused.size());
    add_halves(checkpoint, weight, 0, module + "gate_proj.weight", module + "up_proj.weight");
  } else {
    add_tensor(checkpoint, name, weight);
  }
}

// Google stores [out, in, taps] and MLX [out, taps, in]. Of a 3x3 kernel's four dimensions the last
// two arrive joined, so only Google's has rows of nine.
Weight flat_convolution(std::string_view name, const Weight& weight) {
  constexpr int kTaps = 9;
  if (name.ends_with(".depthwise_conv1d.weight")) return flattened(weight);
  if (!name.ends_with(".conv.weight")) return weight;
  return weight.columns == kTaps ? flattened(weight) : interleaved(flattened(weight), kTaps);
}

std::string scheme_name(std::string_view name) {
  return kGemma4Names.apply(replace_start(kGemma4Roots, name));
}

void unfuse_attention(Checkpoint& checkpoint, const std::string& self_attn, int64_t queries) {
  const auto node = checkpoint.tensors.extract(self_attn + "qkv_proj.weight");
  if (!node) return;
  add_halves(checkpoint, node.mapped(), queries, self_attn + "k_proj.weight",
             self_attn + "v_proj.weight");
  add_tensor(checkpoint, self_attn + "q_proj.weight", slice_rows(node.mapped(), 0, queries));
}

// The file divides the frequencies of the pairs that turn by 1, and those of the rest by 1e30.
// Gives the share that turns, and leaves the divisors listed only if they say more than that.
double take_turning_share(Checkpoint& checkpoint) {
  const int pairs = checkpoint.config.count("global_head_dim") / 2;
  const Weight stored = checkpoint.tensor(kFrequencyDivisors, {pairs});
  checkpoint.tensors.erase(kFrequencyDivisors);
  std::vector<float> divisors = unpack(stored);
  while (!divisors.empty() && divisors.back() >= 1e20F) divisors.pop_back();
  if (std::ranges::any_of(divisors, [](float divisor) { return divisor != 1; })) {
    add_tensor(checkpoint, "rope.full_attention.frequency_divisors", stored);
  }
  return static_cast<double>(divisors.size()) / pairs;
}

}  // namespace

bool is_gemma4(const Config& config) {
  static const std::set<std::string> kTypes{"gemma4", "gemma4_text", "gemma4_unified",
                                            "gemma4_unified_text"};
  return kTypes.contains(config.text("model_type", ""));
}

void adapt_gemma4(Checkpoint& checkpoint) {
  normalize_config(checkpoint.config);
  for (const auto& [stored, weight] : std::exchange(checkpoint.tensors, {})) {
    add_unfused(checkpoint, scheme_name(stored), flat_convolution(stored, weight));
  }
  for (auto& [stored, description] : std::exchange(checkpoint.unreadable, {})) {
    checkpoint.unreadable[scheme_name(stored)] = std::move(description);
  }
}

void adapt_gemma4_gguf(Checkpoint& checkpoint) {
  for (const auto& [name, weight] : std::exchange(checkpoint.tensors, {})) {
    add_unfused(checkpoint, name, weight);
  }
  Config& config = checkpoint.config;
  const std::vector<std::string> types = config.texts("layer_types");
  const int64_t own_keys = std::ssize(types) - config.index("num_kv_shared_layers");
  for (int index = 0; index < std::ssize(types); ++index) {
    const bool full = types[index] == "full_attention";
    const std::string self_attn = fmt::format("model.layers.{}.self_attn.", index);
    const int64_t head = config.count(full ? "global_head_dim" : "head_dim");
    unfuse_attention(checkpoint, self_attn, head * config.count("num_attention_heads"));
    if (full && index < own_keys && !config.has("attention_k_eq_v")) {
      config.set("attention_k_eq_v", !checkpoint.has(self_attn + "v_proj.weight"));
    }
  }

  // No key states it, but only the models with per-layer embeddings are causal within pictures.
  if (config.index("hidden_size_per_layer_input") == 0) {
    config.set("use_bidirectional_attention", "vision");
  }

  Config rope = config.section("rope_parameters");
  Config global = rope.section("full_attention");
  global.set("partial_rotary_factor", take_turning_share(checkpoint));
  rope.set("full_attention", global);
  config.set("rope_parameters", rope);
  normalize_config(config);
}

}  // namespace quern
