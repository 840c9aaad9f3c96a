// A fixture is worth something only if it can fail. Breaking any one feature must push the logits
// past even the loosest bound, that of the tuned backends.
#include <gtest/gtest.h>

#include "checkpoint/views.h"
#include "parity/changes.h"
#include "parity/oracle.h"

namespace quern::testing {
namespace {

Change set(const std::string& key, const Config::Value& value) {
  return [=](Checkpoint& checkpoint) { checkpoint.config.set(key, value); };
}

// Sets a key of Gemma 4's `text_config`, or of the section that `path` leads to within it.
Change set_text(std::vector<std::string> path, const Config::Value& value) {
  path.insert(path.begin(), "text_config");
  return set_within(path, value);
}

Change set_rope(const std::string& key, const Config::Value& value) {
  return [=](Checkpoint& checkpoint) {
    Config& config = checkpoint.config;
    const char* section = config.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
    Config rope = config.section(section);
    rope.set(key, value);
    config.set(section, rope);
  };
}

void swap_gate_and_up(Checkpoint& checkpoint) {
  for (auto& [name, weight] : checkpoint.tensors) {
    const size_t at = name.find("gate_proj");
    if (at == std::string::npos) continue;
    std::swap(weight, checkpoint.tensors.at(std::string(name).replace(at, 4, "up")));
  }
}

struct Breakage {
  std::string fixture;
  std::string feature;
  Change change;
};

const std::vector<Breakage> kBreakages{
    {"gpt-oss", "window one shorter", set("sliding_window", 5)},
    {"gpt-oss", "window one longer", set("sliding_window", 7)},
    {"gpt-oss", "rounded ramp", set_rope("truncate", true)},
    {"gpt-oss", "ramp start", set_rope("beta_fast", 16)},
    {"gpt-oss", "ramp end", set_rope("beta_slow", 2)},
    {"gpt-oss", "attention factor", set_rope("attention_factor", 1)},
    {"gpt-oss", "sinks", fill(".sinks", -1e4F)},
    {"gpt-oss", "limit", set("swiglu_limit", 1e4)},
    {"gpt-oss", "active experts", set("num_experts_per_tok", 3)},
    {"gpt-oss", "router bias", fill("router.bias", 0)},
    {"gpt-oss", "query bias", fill("q_proj.bias", 0)},
    {"gpt-oss", "key bias", fill("k_proj.bias", 0)},
    {"gpt-oss", "value bias", fill("v_proj.bias", 0)},
    {"gpt-oss", "output bias", fill("o_proj.bias", 0)},
    {"gpt-oss", "gate bias", fill("gate_proj.bias", 0)},
    {"gpt-oss", "up bias", fill("up_proj.bias", 0)},
    {"gpt-oss", "down bias", fill("down_proj.bias", 0)},
    {"gpt-oss", "gate and up", swap_gate_and_up},
    {"gpt-oss", "attention gain", fill("input_layernorm.weight", 1)},
    {"gpt-oss", "expert gain", fill("post_attention_layernorm.weight", 1)},
    {"gpt-oss", "final gain", fill("model.norm.weight", 1)},
    {"gpt-oss-f16", "expert orientation",
     edit("down_proj.weight", [](Weight& weight) { weight = transposed(weight); })},
    {"llama", "scaling", set_rope("rope_type", "default")},
    {"llama", "low frequencies", set_rope("low_freq_factor", 2)},
    {"llama", "high frequencies", set_rope("high_freq_factor", 2)},
    {"llama", "base", set_rope("rope_theta", 10000)},
    {"llama", "epsilon", set("rms_norm_eps", 1e-6)},
    {"llama", "key bias", fill("k_proj.bias", 0)},
    {"llama", "gate bias", fill("gate_proj.bias", 0)},
    {"llama", "gate and up", swap_gate_and_up},
    {"llama", "own head", set("tie_word_embeddings", true)},
    {"llama-k-quants.gguf", "frequency divisors", fill("frequency_divisors", 1)},
    {"llama-k-quants.gguf", "paired heads",
     edit("_proj.weight", [](Weight& weight) { weight.paired_head = 0; })},
    {"qwen3", "head norms", set("model_type", "llama")},
    {"qwen3", "query gain", fill("q_norm.weight", 1.4F)},
    {"qwen3", "key gain", fill("k_norm.weight", 1.4F)},
    {"qwen3", "base", set_rope("rope_theta", 10000)},
    {"gemma4-e", "window one shorter", set_text({"sliding_window"}, 5)},
    {"gemma4-e", "window one longer", set_text({"sliding_window"}, 7)},
    {"gemma4-e", "logit cap", set_text({"final_logit_softcapping"}, 1e4)},
    {"gemma4-e", "epsilon", set_text({"rms_norm_eps"}, 1e-6)},
    {"gemma4-e", "sliding base",
     set_text({"rope_parameters", "sliding_attention", "rope_theta"}, 1e6)},
    {"gemma4-e", "global base", set_text({"rope_parameters", "full_attention", "rope_theta"}, 1e4)},
    {"gemma4-e", "turning pairs",
     set_text({"rope_parameters", "full_attention", "partial_rotary_factor"}, 0.5)},
    {"gemma4-e", "layer scalar", fill("layer_scalar", 1)},
    {"gemma4-e", "query gain", fill("q_norm.weight", 0.33F)},
    {"gemma4-e", "gate and up", swap_gate_and_up},
    {"gemma4-e", "gain before attention", fill("input_layernorm.weight", 1)},
    {"gemma4-e", "gain after attention", fill("post_attention_layernorm.weight", 0.5F)},
    {"gemma4-e", "gain before the MLP", fill("pre_feedforward_layernorm.weight", 1)},
    {"gemma4-e", "gain after the MLP", fill("post_feedforward_layernorm.weight", 0.5F)},
    {"gemma4-e", "per-layer table", fill("embed_tokens_per_layer.weight", 0)},
    {"gemma4-e", "per-layer projection", fill("per_layer_model_projection.weight", 0)},
    {"gemma4-e", "per-layer input gain", fill("per_layer_projection_norm.weight", 1)},
    {"gemma4-e", "per-layer output gain", fill("post_per_layer_input_norm.weight", 0.5F)},
    {"gemma4-dense", "key gain", fill("k_norm.weight", 0.33F)},
    {"gemma4-dense", "global base",
     set_text({"rope_parameters", "full_attention", "rope_theta"}, 1e4)},
    {"gemma4-experts", "active experts", set_text({"top_k_experts"}, 2)},
    {"gemma4-experts", "no experts", set_text({"enable_moe_block"}, false)},
    {"gemma4-experts", "router scale", fill("router.scale", 1)},
    {"gemma4-experts", "expert scale", fill("per_expert_scale", 1)},
    {"gemma4-experts", "dense output gain", fill("post_feedforward_layernorm_1.weight", 1)},
    {"gemma4-experts", "expert input gain", fill("pre_feedforward_layernorm_2.weight", 1)},
    {"gemma4-experts", "expert output gain", fill("post_feedforward_layernorm_2.weight", 1)},
};

class Broken : public ::testing::TestWithParam<Breakage> {};

TEST_P(Broken, FailsItsFixture) {
  const Breakage& breakage = GetParam();
  const TinyAnswers answers(std::filesystem::path(breakage.fixture).stem());
  Checkpoint checkpoint = open_checkpoint(kTinyModels / breakage.fixture);
  breakage.change(checkpoint);
  const std::vector<float> logits = run_model(checkpoint, "reference", answers.ids, 64);
  EXPECT_GT(compare_rows(logits, answers.logits, answers.ids.size()).median, kTunedMedianRow);
}

INSTANTIATE_TEST_SUITE_P(, Broken, ::testing::ValuesIn(kBreakages), [](const auto& test) {
  return test_name(test.param.fixture + " " + test.param.feature);
});

}  // namespace
}  // namespace quern::testing
