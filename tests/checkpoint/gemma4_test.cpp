// Gemma 4's formats all arrive at one set of names and settings.
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/gemma4_layouts.h"
#include "checkpoint/samples.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

const std::vector<std::string> kKinds{"gemma4-e", "gemma4-unified", "gemma4-experts",
                                      "gemma4-dense"};

TEST(Gemma4, EveryFormatMapsTheSameTensors) {
  for (const std::string& kind : kKinds) {
    const Checkpoint google = open_checkpoint(kModels / kind);
    for (const char* suffix : {"", "-mlx", "-q4.gguf"}) {
      SCOPED_TRACE(kind + suffix);
      const Checkpoint other = open_checkpoint(kModels / (kind + suffix));
      EXPECT_EQ(other.tensors.size(), google.tensors.size());
      EXPECT_THAT(other.unreadable, ::testing::IsEmpty());
      for (const auto& [name, weight] : google.tensors) {
        const Weight& twin = other.tensor(name, {weight.matrices, weight.rows, weight.columns});
        const bool computed = name.ends_with("per_dim_scale");  // GGUF holds its softplus
        EXPECT_TRUE(twin.mapped || computed) << name;
        const double exact = computed ? 1e-6 : 0;
        // Four bits lose about a tenth.
        EXPECT_LE(distance(twin, weight), is_float(twin.encoding.type) ? exact : 0.12) << name;
      }
    }
  }
  const Checkpoint routed = open_checkpoint(kModels / "gemma4-experts");
  for (const std::string part : {"gate", "up", "down"}) {
    routed.tensor("model.layers.1.experts." + part + "_proj.weight", {6, 32, 32});
  }
}

std::string summary(const Config& config) {
  const Config text = config.section("text_config");
  std::string lines;
  const auto add = [&](const Config& section, const char* key) {
    if (section.has(key)) lines += fmt::format("{} {:g}\n", key, section.number(key));
  };
  for (const char* key :
       {"hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size",
        "max_position_embeddings", "rms_norm_eps", "sliding_window", "head_dim", "global_head_dim",
        "num_key_value_heads", "num_global_key_value_heads", "num_kv_shared_layers",
        "intermediate_size", "hidden_size_per_layer_input", "num_experts", "top_k_experts",
        "moe_intermediate_size", "final_logit_softcapping"}) {
    add(text, key);
  }
  for (const char* key : {"attention_k_eq_v", "use_double_wide_mlp", "enable_moe_block"}) {
    lines += fmt::format("{} {}\n", key, text.flag(key, false));
  }
  lines += text.text("use_bidirectional_attention", "causal") + "\n";
  for (const std::string& type : text.texts("layer_types")) {
    const Config rope = text.section("rope_parameters").section(type);
    lines += fmt::format("{} {}\n", type, rope.text("rope_type"));
    add(rope, "rope_theta");
    add(rope, "partial_rotary_factor");
  }
  for (const std::string role : {"boi", "eoi", "boa", "image", "audio", "video"}) {
    add(config, (role + "_token_id").c_str());
  }
  add(config, "eoa_token_index");
  for (const char* name : {"vision_config", "audio_config"}) {
    const Config tower = config.section(name);
    lines +=
        fmt::format("{} {} {} {} {}\n", config.text("model_type"), tower.text("model_type", ""),
                    tower.flag("use_clipped_linears", false), tower.flag("standardize", false),
                    fmt::join(tower.integers("subsampling_conv_channels"), ","));
    for (const char* key :
         {"hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
          "num_key_value_heads", "head_dim", "rms_norm_eps", "patch_size",
          "position_embedding_size", "mm_posemb_size", "mm_embed_dim", "audio_embed_dim",
          "conv_kernel_size", "output_proj_dims"}) {
      add(tower, key);
    }
  }
  return lines;
}

TEST(Gemma4, EveryFormatGivesTheSameSettings) {
  for (const std::string& kind : kKinds) {
    const std::string google = summary(open_checkpoint(kModels / kind).config);
    EXPECT_THAT(google, HasSubstr("global_head_dim 512")) << kind;
    EXPECT_EQ(google.find("per_layer_input") != std::string::npos, kind == "gemma4-e");
    for (const char* suffix : {"-mlx", "-q4.gguf"}) {
      EXPECT_EQ(summary(open_checkpoint(kModels / (kind + suffix)).config), google)
          << kind << suffix;
    }
  }
}

Checkpoint adapted(const std::string& settings, const std::vector<std::string>& tensors = {}) {
  Checkpoint checkpoint{.config = Config::parse(
                            R"({"model_type": "gemma4_unified_text", "head_dim": 256,
      "num_key_value_heads": 8, "layer_types": ["sliding_attention", "full_attention",
      "full_attention"])" + settings +
                                "}",
                            "config.json")};
  for (const std::string& name : tensors)
    checkpoint.tensors[name] = float_weight(name, 3, {1, 2, 3});
  adapt_gemma4(checkpoint);
  return checkpoint;
}

TEST(Gemma4, WrapsABareConfigAndStatesTheGlobalHeads) {
  EXPECT_EQ(adapted("").config.text("model_type"), "gemma4_unified");
  const auto global_heads = [](const char* settings) {
    const Config text = adapted(settings).config.section("text_config");
    return std::pair(text.count("global_head_dim"), text.count("num_global_key_value_heads"));
  };
  EXPECT_EQ(global_heads(R"(, "num_global_key_value_heads": 1)"), std::pair(512, 8));
  EXPECT_EQ(global_heads(R"(, "num_global_key_value_heads": 1, "attention_k_eq_v": true)"),
            std::pair(512, 1));
  EXPECT_EQ(global_heads(R"(, "per_layer_config": {})"), std::pair(256, 8));
  EXPECT_EQ(
      global_heads(R"(, "per_layer_config": {"01": {"head_dim": 64}, "02": {"head_dim": 64}})"),
      std::pair(64, 8));
}

TEST(Gemma4, KeepsGooglesNamesForTowers) {
  const Checkpoint checkpoint =
      adapted("", {"model.audio_tower.a", "vision_tower.layers.0.gate_up_proj.weight",
                   "embed_audio.c", "vision_embedder.d", "language_model.lm_head.weight"});
  for (const char* name : {"model.audio_tower.a", "model.vision_tower.layers.0.gate_up_proj.weight",
                           "model.embed_audio.c", "model.vision_embedder.d", "lm_head.weight"}) {
    EXPECT_TRUE(checkpoint.has(name)) << name;
  }
}

TEST(Gemma4, RefusesLayersThatItsSettingsCannotDescribe) {
  const auto refusal = [](const std::string& layers) {
    return error_of([&] { adapted(R"(, "per_layer_config": )" + layers); });
  };
  EXPECT_THAT(refusal(R"({"1": {"head_dim": 64}})"), HasSubstr("layer 2 has other heads"));
  EXPECT_THAT(refusal(R"({"0": {"head_dim": 64}})"), HasSubstr("layer 0 has other heads"));
  EXPECT_THAT(refusal(R"({"1": {"sliding_window": 4}})"), HasSubstr(R"(not "sliding_window")"));
  EXPECT_THAT(error_of([] { adapted("", {"model.layers.0.experts.gate_up_proj"}); }),
              HasSubstr("has 3 outputs"));
}

template <typename T>
std::string array_of(uint32_t type, const std::vector<T>& values) {
  std::string bytes = bytes_of(type) + bytes_of<uint64_t>(values.size());
  for (const T value : values) bytes += bytes_of(value);
  return bytes;
}

// Three layers of one small head. The data begins with rope_freqs.
GgufSample sample() {
  return GgufSample()
      .text("general.architecture", "gemma4")
      .number("gemma4.block_count", 3)
      .number("gemma4.context_length", 64)
      .number("gemma4.embedding_length", 8)
      .number("gemma4.feed_forward_length", 8)
      .number("gemma4.attention.head_count", 2)
      .number("gemma4.attention.head_count_kv", 1)
      .number("gemma4.attention.key_length", 4)
      .number("gemma4.attention.key_length_swa", 2)
      .number("gemma4.attention.sliding_window", 4)
      .raw("gemma4.attention.sliding_window_pattern", 9, array_of<uint8_t>(7, {1, 1, 0}))
      .real("gemma4.attention.layer_norm_rms_epsilon", 1e-6F)
      .real("gemma4.rope.freq_base", 1e6F)
      .tensor("rope_freqs.weight", {2}, 0, 0)
      .tensor("token_embd.weight", {8, 4}, 0, 32);
}

Checkpoint open_sample(const GgufSample& gguf, float second_divisor = 1e30F) {
  const TemporaryFolder folder;
  std::string bytes = gguf.bytes();
  bytes.replace(bytes.size() - 4096, 8, bytes_of(1.0F) + bytes_of(second_divisor));
  return open_checkpoint(folder.write("model.gguf", bytes));
}

TEST(Gemma4, SeparatesAFusedQkvInGguf) {
  const Checkpoint checkpoint =
      open_sample(sample().tensor("blk.2.attn_qkv.weight", {8, 16}, 0, 512));
  const auto start = [&](const std::string& part, int rows) {
    return checkpoint.tensor("model.layers.2.self_attn." + part + "_proj.weight", {rows, 8})
        .codes.data;
  };
  EXPECT_EQ(start("k", 4) - start("q", 8), 8 * 32);
  EXPECT_EQ(start("v", 4) - start("k", 4), 4 * 32);
  EXPECT_THAT(summary(checkpoint.config), HasSubstr("attention_k_eq_v false"));
  EXPECT_THAT(summary(checkpoint.config), HasSubstr("partial_rotary_factor 0.5"));
}

TEST(Gemma4, RefusesAGgufThatContradictsItself) {
  const auto listing = [](const std::string& key, const std::vector<int32_t>& values) {
    return sample().raw("gemma4." + key, 9, array_of(5, values));
  };
  for (const auto& [expected, gguf] : std::map<std::string, GgufSample>{
           {"lists 3 layers; expected 1000000", sample().number("gemma4.block_count", 1000000)},
           {"feed_forward_length lists 2 layers", listing("feed_forward_length", {8, 8})},
           {"head_count_kv is 2 in layer 1", listing("attention.head_count_kv", {1, 2, 1})},
           {"not an array of flags", listing("attention.sliding_window_pattern", {1, 1, 0})},
           {"has 8 outputs", sample().tensor("blk.2.attn_qkv.weight", {8, 8}, 0, 512)}}) {
    EXPECT_THAT(error_of([&] { open_sample(gguf); }), HasSubstr(expected));
  }
}

TEST(Gemma4, KeepsFrequencyDivisorsThatDoMoreThanStopPairs) {
  const char* name = "rope.full_attention.frequency_divisors";
  EXPECT_FALSE(open_sample(sample()).has(name));
  const Checkpoint scaled = open_sample(sample(), 8);
  EXPECT_THAT(unpack(scaled.tensor(name, {2})), ElementsAre(1, 8));
  EXPECT_THAT(summary(scaled.config), HasSubstr("partial_rotary_factor 1\n"));
}

TEST(Gemma4, StopsOnThreeTokensAndSuppressesWhatItsFilesList) {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"model_type": "gemma4", "eos_token_id": [1, 106]})");
  folder.write("generation_config.json", R"({"suppress_tokens": [4, -1, 3]})");
  const TextAssets loose = open_text_assets(folder.path());
  EXPECT_THAT(loose.stop_tokens, UnorderedElementsAre(1, 106, 50));
  EXPECT_EQ(loose.bos_token, "<bos>");

  const GgufSample gguf =
      sample()
          .texts("tokenizer.ggml.tokens",
                 {"</s>", "<eos>", "<turn|>", "a", "b", "<|tool_response>"})
          .raw("tokenizer.ggml.suppress_tokens", 9, array_of<int32_t>(5, {4, -1, 3}));
  const TextAssets packed = open_text_assets(folder.write("model.gguf", gguf.bytes()));
  EXPECT_THAT(packed.stop_tokens, ElementsAre(1, 2, 5));
  for (const TextAssets& assets : {loose, packed}) {
    EXPECT_TRUE(assets.needs_bos);
    EXPECT_THAT(assets.suppress_tokens, ElementsAre(4, 3));
  }
}

TEST(Gemma4, AcceptsThePublishedConfigs) {
  const fs::path configs = "../shared/configs";
  if (!fs::exists(configs)) GTEST_SKIP() << configs << " is absent";
  for (const auto& [name, kv_heads] : std::map<std::string, int>{
           {"E2B-it", 1}, {"E4B-it", 2}, {"12B", 1}, {"26B-A4B-it", 2}, {"31B-it", 4}}) {
    Checkpoint checkpoint{.config =
                              Config::read(configs / ("google-gemma-4-" + name) / "config.json")};
    ASSERT_TRUE(is_gemma4(checkpoint.config)) << name;
    adapt_gemma4(checkpoint);
    const Config text = checkpoint.config.section("text_config");
    EXPECT_EQ(text.count("num_global_key_value_heads"), kv_heads) << name;
    EXPECT_EQ(text.has("hidden_size_per_layer_input"), name.starts_with('E')) << name;
  }
}

}  // namespace
}  // namespace quern::testing
