#include "checkpoint/renaming.h"

namespace quern {
namespace {

std::string replace_start(const Renaming::Rules& rules, std::string_view name) {
  for (const auto& [from, to] : rules) {
    if (name.starts_with(from)) return std::string(to).append(name.substr(from.size()));
  }
  return std::string(name);
}

}  // namespace

const Renaming kGgufNames{.layer_prefix = "blk.",
                          .model = {{"token_embd.", "model.embed_tokens."},
                                    {"output_norm.", "model.norm."},
                                    {"output.", "lm_head."},
                                    {"rope_freqs.weight", "rope.frequency_divisors"}},
                          .layer = {{"attn_norm.", "input_layernorm."},
                                    {"attn_q.", "self_attn.q_proj."},
                                    {"attn_k.", "self_attn.k_proj."},
                                    {"attn_v.", "self_attn.v_proj."},
                                    {"attn_output.", "self_attn.o_proj."},
                                    {"attn_q_norm.", "self_attn.q_norm."},
                                    {"attn_k_norm.", "self_attn.k_norm."},
                                    {"attn_sinks.weight", "self_attn.sinks"},
                                    {"ffn_norm.", "post_attention_layernorm."},
                                    {"post_attention_norm.", "post_attention_layernorm."},
                                    {"ffn_gate.", "mlp.gate_proj."},
                                    {"ffn_up.", "mlp.up_proj."},
                                    {"ffn_down.", "mlp.down_proj."},
                                    {"ffn_gate_inp.", "mlp.router."},
                                    {"ffn_gate_exps.", "mlp.experts.gate_proj."},
                                    {"ffn_up_exps.", "mlp.experts.up_proj."},
                                    {"ffn_down_exps.", "mlp.experts.down_proj."}}};

const Renaming kOriginalNames{.layer_prefix = "block.",
                              .model = {{"embedding.", "model.embed_tokens."},
                                        {"unembedding.", "lm_head."},
                                        {"norm.scale", "model.norm.weight"}},
                              .layer = {{"attn.norm.scale", "input_layernorm.weight"},
                                        {"attn.qkv.", "self_attn.qkv_proj."},
                                        {"attn.out.", "self_attn.o_proj."},
                                        {"attn.sinks", "self_attn.sinks"},
                                        {"mlp.norm.scale", "post_attention_layernorm.weight"},
                                        {"mlp.gate.", "mlp.router."},
                                        {"mlp.mlp1_", "mlp.experts.gate_up_proj."},
                                        {"mlp.mlp2_", "mlp.experts.down_proj."}}};

std::string Renaming::apply(std::string_view name) const {
  if (!name.starts_with(layer_prefix)) return replace_start(model, name);
  name.remove_prefix(layer_prefix.size());
  const std::string_view number = name.substr(0, name.find('.') + 1);
  return "model.layers." + std::string(number) + replace_start(layer, name.substr(number.size()));
}

}  // namespace quern
