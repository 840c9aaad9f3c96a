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

const Renaming kVisionGgufNames{
    .layer_prefix = "v.blk.",
    .model = {{"v.patch_embd.", "model.vision_tower.patch_embedder.input_proj."},
              {"v.position_embd.weight",
               "model.vision_tower.patch_embedder.position_embedding_table"},
              {"v.std_", "model.vision_tower.std_"},
              {"mm.input_projection.", "model.embed_vision.embedding_projection."}},
    .layer = {{"ln1.", "input_layernorm."},
              {"attn_q.", "self_attn.q_proj.linear."},
              {"attn_k.", "self_attn.k_proj.linear."},
              {"attn_v.", "self_attn.v_proj.linear."},
              {"attn_out.", "self_attn.o_proj.linear."},
              {"attn_q_norm.", "self_attn.q_norm."},
              {"attn_k_norm.", "self_attn.k_norm."},
              {"attn_post_norm.", "post_attention_layernorm."},
              {"ln2.", "pre_feedforward_layernorm."},
              {"ffn_gate.", "mlp.gate_proj.linear."},
              {"ffn_up.", "mlp.up_proj.linear."},
              {"ffn_down.", "mlp.down_proj.linear."},
              {"ffn_post_norm.", "post_feedforward_layernorm."}},
    .layers = "model.vision_tower.encoder.layers."};

const Renaming kPatchEmbedderGgufNames{
    .layer_prefix = kVisionGgufNames.layer_prefix,
    .model = joined({{"v.patch_norm.1.", "model.vision_embedder.patch_ln1."},
                     {"v.patch_embd.", "model.vision_embedder.patch_dense."},
                     {"v.patch_norm.2.", "model.vision_embedder.patch_ln2."},
                     {"v.position_embd.weight", "model.vision_embedder.pos_embedding"},
                     {"v.patch_norm.3.", "model.vision_embedder.pos_norm."}},
                    kVisionGgufNames.model),
    .layers = kVisionGgufNames.layers};

const Renaming kAudioGgufNames{
    .layer_prefix = "a.blk.",
    .model = {{"a.conv1d.0.norm.", "model.audio_tower.subsample_conv_projection.layer0.norm."},
              {"a.conv1d.0.", "model.audio_tower.subsample_conv_projection.layer0.conv."},
              {"a.conv1d.1.norm.", "model.audio_tower.subsample_conv_projection.layer1.norm."},
              {"a.conv1d.1.", "model.audio_tower.subsample_conv_projection.layer1.conv."},
              {"a.input_projection.",
               "model.audio_tower.subsample_conv_projection.input_proj_linear."},
              {"a.pre_encode.out.", "model.audio_tower.output_proj."},
              {"mm.a.input_projection.", "model.embed_audio.embedding_projection."}},
    .layer = {{"ffn_norm.", "feed_forward1.pre_layer_norm."},
              {"ffn_up.", "feed_forward1.ffw_layer_1.linear."},
              {"ffn_down.", "feed_forward1.ffw_layer_2.linear."},
              {"ffn_post_norm.", "feed_forward1.post_layer_norm."},
              {"attn_pre_norm.", "norm_pre_attn."},
              {"attn_q.", "self_attn.q_proj.linear."},
              {"attn_k.", "self_attn.k_proj.linear."},
              {"attn_v.", "self_attn.v_proj.linear."},
              {"attn_k_rel.", "self_attn.relative_k_proj."},
              {"per_dim_scale.weight", "self_attn.per_dim_scale"},
              {"attn_out.", "self_attn.post.linear."},
              {"attn_post_norm.", "norm_post_attn."},
              {"conv_norm.", "lconv1d.pre_layer_norm."},  // the converter swaps these two norms
              {"norm_conv.", "lconv1d.conv_norm."},
              {"conv_pw1.", "lconv1d.linear_start.linear."},
              {"conv_dw.", "lconv1d.depthwise_conv1d."},
              {"conv_pw2.", "lconv1d.linear_end.linear."},
              {"ffn_norm_1.", "feed_forward2.pre_layer_norm."},
              {"ffn_up_1.", "feed_forward2.ffw_layer_1.linear."},
              {"ffn_down_1.", "feed_forward2.ffw_layer_2.linear."},
              {"ffn_post_norm_1.", "feed_forward2.post_layer_norm."},
              {"ln2.", "norm_out."}},
    .layers = "model.audio_tower.layers."};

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

std::string replace_within(const Renaming::Rules& rules, std::string_view name) {
  std::string result(name);
  for (const auto& [from, to] : rules) {
    const size_t at = result.find(from);
    if (at != std::string::npos) result.replace(at, from.size(), to);
  }
  return result;
}

std::string Renaming::apply(std::string_view name) const {
  if (!name.starts_with(layer_prefix)) return replace_start(model, name);
  name.remove_prefix(layer_prefix.size());
  const std::string_view number = name.substr(0, name.find('.') + 1);
  return std::string(layers).append(number) + replace_start(layer, name.substr(number.size()));
}

}  // namespace quern
