// gpt-oss: attention with sinks, over a short window in every other layer, and routed experts.
#include "models/decoder.h"
#include "models/families.h"

namespace quern {

Network trace_gpt_oss(const Checkpoint& checkpoint) {
  const Config& config = checkpoint.config;
  const DecoderConfig decoder(checkpoint, 1e-5, 150000);
  const int expert_count = config.count("num_local_experts");
  const int hidden = config.count("intermediate_size");
  const Glu activation{.sharpness = 1.702F,
                       .limit = static_cast<float>(config.number("swiglu_limit", 7)),
                       .up_offset = 1};

  const auto self_attn = [&](Tensor x, const Module& block, int layer) {
    const auto [query, key, value] = project_heads(x, block, decoder);
    const Tensor heads = attention(rope(query, decoder.rotary), rope(key, decoder.rotary), value,
                                   {.head_size = decoder.head_size,
                                    .window = window_of(config, layer, layer % 2 == 0),
                                    .sinks = block.tensor("sinks", {decoder.heads})});
    return linear(heads, block["o_proj"], decoder.width);
  };

  const auto mlp = [&](Tensor x, const Module& block, int) {
    ExpertLayers stack = read_experts(block["experts"], expert_count, decoder.width, hidden);
    stack.active = config.count("num_experts_per_tok");
    stack.activation = activation;
    return experts(x, linear(x, block["router"], expert_count), stack);
  };

  return trace_decoder(checkpoint, decoder, self_attn, mlp);
}

}  // namespace quern
