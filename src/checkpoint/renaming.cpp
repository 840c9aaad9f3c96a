#include "checkpoint/renaming.h"

namespace quern {
namespace {

Renaming::Rules joined(Renaming::Rules first, const Renaming::Rules& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

}  // namespace

const Renaming kGgufNames{.layer_prefix = "blk.",
                          .model = {{"token_embd.", "model.embed_tokens."},
                                    {"output_norm.", "model.norm."},
                                    {"output.", "lm_head."},
                                    {"rope_freqs.weight", kFrequencyDivisors}},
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

const Renaming kGemma4GgufNames{
    .layer_prefix = kGgufNames.layer_prefix,
    .model = joined({{"per_layer_token_embd.", "model.embed_tokens_per_layer."},
                     {"per_layer_model_proj.", "model.per_layer_model_projection."},
                     {"per_layer_proj_norm.", "model.per_layer_projection_norm."}},
                    kGgufNames.model),
    .layer = joined({{"attn_qkv.", "self_attn.qkv_proj."},
                     {"ffn_norm.", "pre_feedforward_layernorm."},
                     {"post_ffw_norm.", "post_feedforward_layernorm."},
                     {"layer_output_scale.weight", "layer_scalar"},
                     {"inp_gate.", "per_layer_input_gate."},
                     {"proj.", "per_layer_projection."},
                     {"post_norm.", "post_per_layer_input_norm."},
                     {"pre_ffw_norm_2.", "pre_feedforward_layernorm_2."},
                     {"post_ffw_norm_1.", "post_feedforward_layernorm_1."},
                     {"post_ffw_norm_2.", "post_feedforward_layernorm_2."},
                     {"ffn_gate_inp.scale", "router.scale"},
                     {"ffn_gate_inp.", "router.proj."},
                     {"ffn_down_exps.scale", "router.per_expert_scale"},
                     {"ffn_gate_up_exps.", "experts.gate_up_proj."},
                     {"ffn_gate_exps.", "experts.gate_proj."},
                     {"ffn_up_exps.", "experts.up_proj."},
                     {"ffn_down_exps.", "experts.down_proj."}},
                    kGgufNames.layer)};

const Renaming::Rules kGemma4Roots{{"model.language_model.", "model."},
                                   {"language_model.model.", "model."},
                                   {"language_model.lm_head.", "lm_head."},
                                   {"language_model.", "model."},
                                   {"vision_", "model.vision_"},
                                   {"audio_", "model.audio_"},
                                   {"embed_", "model.embed_"}};

const Renaming kGemma4Names{.layer_prefix = "model.layers.",
                            .layer = {{"experts.switch_glu.", "experts."},
                                      {"experts.gate_up_proj", "experts.gate_up_proj.weight"},
                                      {"experts.down_proj", "experts.down_proj.weight"}}};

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

std::string replace_start(const Renaming::Rules& rules, std::string_view name) {
  for (const auto& [from, to] : rules) {
    if (name.starts_with(from)) return std::string(to).append(name.substr(from.size()));
  }
  return std::string(name);
}

std::string Renaming::apply(std::string_view name) const {
  if (!name.starts_with(layer_prefix)) return replace_start(model, name);
  name.remove_prefix(layer_prefix.size());
  const std::string_view number = name.substr(0, name.find('.') + 1);
  return "model.layers." + std::string(number) + replace_start(layer, name.substr(number.size()));
}

}  // namespace quern
