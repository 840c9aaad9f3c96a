// The generator of random checkpoints, at small sizes.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "checkpoint/checkpoint.h"
#include "models/encoders.h"
#include "models/registry.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/hollow_files.h"
#include "synth/formats.h"
#include "synth/towers.h"

namespace quern::synth {
namespace {

using testing::error_of;
using ::testing::HasSubstr;
using testing::TemporaryFolder;
using Planner = std::vector<FilePlan> (*)(const Order&);

Architecture shrunk(const std::string& preset) {
  Architecture model = presets().at(preset).architecture;
  model.layers = 2;
  model.hidden = 256;
  model.intermediate = 192;  // not whole superblocks
  model.heads = 4;
  model.kv_heads = 2;
  model.vocabulary = 521;
  for (Tower* tower : {&model.vision, &model.audio}) {
    if (tower->layers == 0) continue;
    tower->layers = 2;
    const int head = tower->head();
    tower->width = std::lcm(head, 64);  // in whole groups
    tower->heads = tower->width / head;
    tower->intermediate = 4 * tower->width;
  }
  model.experts = std::min(model.experts, 5);
  return model;
}

void expect_statistics(const Weight& weight, const Tensor& tensor) {
  const std::vector<float> values = unpack(weight);
  if (values.size() < 256) return;  // too few to tell
  const double mean = tensor.mean;
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  const double ratio = std::sqrt(squares / static_cast<double>(values.size())) / tensor.deviation;
  // MXFP4 has only powers of two for scales.
  const double slack = to_string(weight.encoding) == "MXFP4" ? 0.45 : 0.15;
  EXPECT_NEAR(ratio, 1, slack) << tensor.name;
}

Checkpoint generate_and_check(Planner plan, const std::string& preset, const std::string& type,
                              int parts = 1) {
  SCOPED_TRACE(preset + " " + type);
  const TemporaryFolder folder;
  const Order order{shrunk(preset), folder.path() / "out", type, parts};
  const std::vector<FilePlan> files = plan(order);
  write_files(files, 0, 2);
  Checkpoint checkpoint = open_checkpoint(files.front().path);
  EXPECT_EQ(trace_network(checkpoint).vocabulary(), order.model.vocabulary);
  for (const auto& tensors : {list_tensors(order.model, {}), list_towers(order.model)}) {
    for (const Tensor& tensor : tensors) {
      expect_statistics(checkpoint.tensor(tensor.name, tensor.shape), tensor);
    }
  }
  if (order.model.family == Family::gemma4) {
    EXPECT_EQ(checkpoint.config.index("video_token_id"), order.model.vocabulary - 1);
    EXPECT_THAT(open_text_assets(files.front().path).chat_template, HasSubstr("<|turn>"));
  }
  return checkpoint;
}

std::string encoding_of(const Checkpoint& checkpoint, const std::string& module) {
  return to_string(checkpoint.tensors.at(module + ".weight").encoding);
}

TEST(Synth, WritesGptOssInEveryContainer) {
  EXPECT_EQ(generate_and_check(plan_gguf, "gpt-oss-20b", "Q8_0", 3).format, "GGUF");
  EXPECT_EQ(generate_and_check(plan_safetensors, "gpt-oss-20b", "BF16", 3).format, "safetensors");
  EXPECT_EQ(generate_and_check(plan_original, "gpt-oss-20b", "BF16", 2).format, "gpt-oss original");
  EXPECT_EQ(generate_and_check(plan_metal, "gpt-oss-20b", "BF16").format, "gpt-oss Metal");
  EXPECT_EQ(generate_and_check(plan_mlx, "gpt-oss-20b", "8bit").format, "MLX");
}

TEST(Synth, WritesGemma4InEveryContainer) {
  for (const char* preset : {"gemma-4-e4b-q4", "gemma-4-12b", "gemma-4-26b-a4b"}) {
    EXPECT_EQ(generate_and_check(plan_gguf, preset, "Q4_0").format, "GGUF");
    EXPECT_EQ(generate_and_check(plan_safetensors, preset, "BF16").format, "safetensors");
    EXPECT_EQ(generate_and_check(plan_mlx, preset, "4bit").format, "MLX");
  }
}

TEST(Synth, WritesBothEmbeddingGemmasInBothContainers) {
  for (const char* preset : {"embeddinggemma-300m", "embeddinggemma-2"}) {
    for (const char* format : {"gguf", "safetensors"}) {
      const TemporaryFolder folder;
      Order order{presets().at(preset).architecture, folder.path() / "out"};
      order.model.layers = 2;
      order.model.vocabulary = 512;
      write_files(plan_embedding_gemma(order, format), 0, 2);
      const EncoderNetwork network = trace_encoder(open_checkpoint(order.out));
      EXPECT_EQ(network.graph.values[network.graph.output].width, 768) << preset << " " << format;
      EXPECT_THAT(network.notes, ::testing::IsEmpty());
    }
  }
}

TEST(Synth, WritesEveryType) {
  for (const std::string type :
       {"F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K",
        "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"}) {
    EXPECT_EQ(encoding_of(generate_and_check(plan_gguf, "llama-3.1-8b", type), "lm_head"), type);
  }
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    const Checkpoint checkpoint =
        generate_and_check(plan_mlx, "qwen3-4b", fmt::format("{}bit", bits));
    EXPECT_EQ(encoding_of(checkpoint, "model.embed_tokens"), fmt::format("affine {}-bit/64", bits));
  }
  EXPECT_EQ(encoding_of(generate_and_check(plan_safetensors, "llama-3.1-8b", "F16"), "lm_head"),
            "F16");
}

TEST(Synth, MixesTypesForQ4KM) {
  const Checkpoint checkpoint = generate_and_check(plan_gguf, "qwen3-4b", "Q4_K_M");
  EXPECT_EQ(encoding_of(checkpoint, "model.embed_tokens"), "Q6_K");
  EXPECT_EQ(encoding_of(checkpoint, "model.layers.0.self_attn.v_proj"), "Q4_K");
  EXPECT_EQ(encoding_of(checkpoint, "model.layers.1.self_attn.v_proj"), "Q6_K");
  EXPECT_EQ(encoding_of(checkpoint, "model.layers.1.mlp.down_proj"), "Q8_0");
}

TEST(Synth, PresetsHaveThePublishedParameterCounts) {
  // Gemma 4's are of the decoder alone, with the K and V that E4B's shared layers never use.
  const std::map<std::string, int64_t> published{
      {"gemma-4-26b-a4b", 25'233'141'790}, {"gemma-4-e4b-q4", 7'463'013'418 + 55'055'616},
      {"gpt-oss-20b", 20'914'757'184},     {"gpt-oss-120b", 116'829'156'672},
      {"llama-3.1-8b", 8'030'261'248},     {"qwen3-4b", 4'022'468'096}};
  for (const auto& [name, expected] : published) {
    int64_t parameters = 0;
    for (const Tensor& tensor : list_tensors(presets().at(name).architecture, {})) {
      parameters += tensor.elements();
    }
    EXPECT_EQ(parameters, expected) << name;
  }
}

Checkpoint open_hollow(const std::vector<FilePlan>& files) {
  testing::write_hollow(files);
  return open_checkpoint(files.front().path);
}

TEST(Synth, FullSizeGptOssHasThePublishedLayout) {
  const TemporaryFolder folder;
  const auto open = [&](Planner plan, const char* name) {
    Checkpoint checkpoint =
        open_hollow(plan({presets().at("gpt-oss-20b").architecture, folder.path() / name}));
    EXPECT_EQ(trace_network(checkpoint).layers, 24) << name;
    return checkpoint;
  };
  open(plan_gguf, "gguf");
  for (const Checkpoint& checkpoint : {open(plan_safetensors, "safetensors"),
                                       open(plan_original, "original"), open(plan_mlx, "mlx")}) {
    int64_t bytes = 0;
    for (const auto& [name, weight] : checkpoint.tensors) bytes += weight.bytes();
    EXPECT_EQ(bytes, 13'761'264'768) << checkpoint.format;
  }

  const Checkpoint metal = open(plan_metal, "model.bin");
  const auto start_of = [&](const char* name) { return metal.tensors.at(name).codes.data; };
  const uint8_t* first_experts = start_of("model.layers.0.mlp.experts.gate_proj.weight");
  EXPECT_EQ(first_experts - start_of("model.embed_tokens.weight"), 3'583'279'104);
  EXPECT_EQ(start_of("model.layers.1.mlp.experts.gate_proj.weight") - first_experts, 423'575'552);
  EXPECT_EQ(metal.config.section("rope_scaling").number("beta_fast"), 32);
  EXPECT_EQ(metal.config.section("rope_scaling").number("beta_slow"), 1);
}

TEST(Synth, BytesDependOnTheSeedAlone) {
  const TemporaryFolder folder;
  const auto generate = [&](uint64_t seed, int threads) {
    write_files(plan_gguf({shrunk("qwen3-4b"), folder.path() / "out"}), seed, threads);
    return testing::read_file(folder.path() / "out");
  };
  EXPECT_TRUE(generate(1, 1) == generate(1, 3));
  EXPECT_FALSE(generate(1, 1) == generate(2, 1));
}

TEST(Synth, RefusesWhatItCannotWrite) {
  const TemporaryFolder folder;
  const Order order{shrunk("qwen3-4b"), folder.path()};
  folder.write("config.json", "{}");
  EXPECT_THAT(error_of([&] { plan_safetensors(order); }), HasSubstr("is not empty"));
  EXPECT_THAT(error_of([&] { plan_metal(order); }), HasSubstr("gpt-oss alone"));
  EXPECT_THAT(error_of([&] { plan_gguf({order.model, "x", "Q7"}); }), HasSubstr("no type Q7"));
  EXPECT_THAT(error_of([&] { plan_gguf({order.model, "x", "F16", 99}); }), HasSubstr("99 files"));
  const FilePlan vast{.path = folder.path() / "vast", .size = int64_t{1} << 60};
  EXPECT_THAT(error_of([&] { write_files({vast}, 0, 1); }), HasSubstr("has room for"));
}

}  // namespace
}  // namespace quern::synth
