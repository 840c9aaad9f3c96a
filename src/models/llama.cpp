// Llama, and Qwen3, which is Llama with a norm on each query and key head.
#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"

namespace quern {
namespace {

auto trace(const Checkpoint& checkpoint, bool head_norms, const auto& frame) {
  const Config& config = checkpoint.config;
  const DecoderConfig decoder(checkpoint, 1e-6, 10000);
  const int hidden = config.count("intermediate_size");
  require_setting(config, "hidden_act", "silu");

  const auto self_attn = [&](Tensor x, const Module& block, int layer) {
    auto [query, key, value] = project_heads(x, block, decoder);
    if (head_norms) {
      query =
          rms_norm(query, block["q_norm"].tensor("weight", {decoder.head_size}), decoder.epsilon);
      key = rms_norm(key, block["k_norm"].tensor("weight", {decoder.head_size}), decoder.epsilon);
    }
    const bool sliding =
        config.flag("use_sliding_window", false) && layer >= config.number("max_window_layers", 28);
    const Tensor heads =
        attention(rope(query, decoder.rotary), rope(key, decoder.rotary), value,
                  {.head_size = decoder.head_size, .window = window_of(config, layer, sliding)});
    return linear(heads, block["o_proj"], decoder.width);
  };

  const auto mlp = [&](Tensor x, const Module& block, int) {
    return gated_mlp(x, block, hidden, kSilu);
  };

  return frame(checkpoint, decoder, self_attn, mlp);
}

}  // namespace

Network trace_llama(const Checkpoint& checkpoint) {
  return trace(checkpoint, false, trace_decoder);
}

Network trace_qwen3(const Checkpoint& checkpoint) {
  return trace(checkpoint, true, trace_decoder);
}

Graph trace_qwen3_features(const Checkpoint& checkpoint) {
  return trace(checkpoint, true, trace_features);
}

}  // namespace quern
