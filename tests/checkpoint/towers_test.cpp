// Finding Gemma 4's towers, and the mistakes that ports have made in reading them.
#include <gmock/gmock.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/mmproj_names.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/samples.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr const char* kVisionProjection = "model.embed_vision.embedding_projection.weight";
const fs::path kTowers = kModels / "mmproj-gemma4-e-q8_0.gguf";

GgufSample foreign_towers(const std::string& type, uint32_t width) {
  return GgufSample()
      .text("general.architecture", "clip")
      .raw("clip.has_vision_encoder", 7, "\1")
      .text("clip.vision.projector_type", type)
      .number("clip.vision.projection_dim", width);
}

TEST(Mmproj, IsRankedByItsNameAndThenItsType) {
  EXPECT_THAT(rank_mmprojs("g-E4B-it-Q4_0.gguf",
                           {"g-E4B-it-Q8_0.gguf", "mmproj-F32.gguf", "mmproj-g-12B-it-BF16.gguf",
                            "mmproj.txt", "g-e4b-it.MMPROJ-Q8_0.gguf", "mmproj-BF16.gguf"}),
              ElementsAre("g-e4b-it.MMPROJ-Q8_0.gguf", "mmproj-g-12B-it-BF16.gguf",
                          "mmproj-BF16.gguf", "mmproj-F32.gguf"));
}

TEST(Mmproj, IsFoundAmongOthersAndAboveTheFolderOfAVariant) {
  const TemporaryFolder folder;
  const std::string model = read_file(kModels / "gemma4-e-q4.gguf");
  folder.write("mmproj-BF16.gguf", foreign_towers("gemma4v", 64).bytes());
  folder.write("mmproj-F16.gguf", read_file(kTowers));
  for (const char* name : {"g-Q4_0.gguf", "Q4_0/g-Q4_0.gguf"}) {
    const Checkpoint checkpoint = open_checkpoint(folder.write(name, model));
    EXPECT_TRUE(checkpoint.has(kVisionProjection)) << name;
    EXPECT_EQ(checkpoint.tower_refusal, "");
  }
  EXPECT_TRUE(open_checkpoint(folder.path()).has(kVisionProjection));

  const fs::path apart = folder.write("other/g-Q4_0.gguf", model);
  EXPECT_THAT(open_checkpoint(apart).tower_refusal,
              HasSubstr("put the model's mmproj file beside"));
  EXPECT_TRUE(open_checkpoint(apart, {.mmproj = kTowers}).has(kVisionProjection));
}

TEST(Mmproj, ThatDoesNotFitIsAnErrorOnlyWhenNamed) {
  const std::string whole = read_file(kTowers);
  const TemporaryFolder folder;
  const fs::path model = copy_fixture(folder, "gemma4-e-q4.gguf");
  const size_t decoder_tensors = open_checkpoint(model).tensors.size();
  for (const auto& [expected, bytes] : std::map<std::string, std::string>{
           {"it makes tokens 64 wide, not 32", foreign_towers("gemma4v", 64).bytes()},
           {R"(tower is "gemma3", not Gemma 4's)", foreign_towers("gemma3", 32).bytes()},
           {"lacks the tensor for vision_tower", foreign_towers("gemma4v", 32).bytes()},
           {"holds no vision or audio tower", GgufSample::llama().bytes()},
           {"download", whole.substr(0, whole.size() / 2)}}) {
    const fs::path towers = folder.write("mmproj.gguf", bytes);
    const auto says_why = AllOf(HasSubstr("mmproj.gguf"), HasSubstr(expected));
    const Checkpoint text_only = open_checkpoint(model);
    EXPECT_THAT(text_only.tower_refusal, says_why);
    EXPECT_EQ(text_only.tensors.size(), decoder_tensors);
    EXPECT_FALSE(text_only.config.has("vision_config"));
    EXPECT_THAT(error_of([&] { open_checkpoint(model, {.mmproj = towers}); }), says_why);
  }
}

TEST(Mmproj, IsNoModelAndFitsNoOtherKind) {
  EXPECT_THAT(error_of([] { open_checkpoint(kTowers); }), HasSubstr("name the model beside it"));
  const auto refusal = [](const char* model) {
    return error_of([&] { open_checkpoint(kModels / model, {.mmproj = kTowers}); });
  };
  EXPECT_THAT(refusal("gemma4-e"), HasSubstr("is not a GGUF model"));
  EXPECT_THAT(refusal("llama-k-quants.gguf"), HasSubstr("has no use for an mmproj"));
}

TEST(Towers, HaveFlatConvolutionsInGooglesOrder) {
  const std::string name = "model.audio_tower.subsample_conv_projection.layer1.conv.weight";
  const StoredTensor stored = read_safetensors(kModels / "gemma4-e").at(name);
  ASSERT_THAT(stored.shape, ElementsAre(4, 128, 3, 3));
  const Weight in_file =
      dense_weight(name, {.type = Type::bf16}, 1, 4, int64_t{128} * 9, {stored.data}, nullptr);
  for (const char* model : {"gemma4-e", "gemma4-e-mlx", "gemma4-e-q4.gguf"}) {
    const Checkpoint checkpoint = open_checkpoint(kModels / model);
    EXPECT_EQ(unpack(checkpoint.tensor(name, {4, in_file.columns})), unpack(in_file)) << model;
    checkpoint.tensor("model.audio_tower.layers.0.lconv1d.depthwise_conv1d.weight", {128, 5});
  }
}

TEST(Towers, TakeSizesAndBitsFromEachModule) {
  const auto encoding = [](const char* model, const std::string& name, int rows, int columns) {
    return to_string(open_checkpoint(kModels / model).tensor(name, {rows, columns}).encoding);
  };
  const std::string gate = "model.vision_tower.encoder.layers.0.mlp.gate_proj.linear.weight";
  EXPECT_EQ(encoding("gemma4-e-mlx", gate, 64, 32), "affine 4-bit/32");
  EXPECT_EQ(encoding("gemma4-dense-mlx", gate, 80, 32), "BF16");
  // At 4 bits these words would be a row twice as long.
  EXPECT_EQ(encoding("gemma4-experts-mlx", "model.layers.0.router.proj.weight", 6, 32),
            "affine 8-bit/32");
}

TEST(Towers, DoNotTakeAQuantizersOffsetsForABias) {
  const Checkpoint checkpoint = open_checkpoint(kModels / "gemma4-unified-mlx");
  const std::string projection = "model.embed_audio.embedding_projection.";
  EXPECT_NE(checkpoint.tensor(projection + "weight", {32, 640}).offsets.data, nullptr);
  EXPECT_FALSE(checkpoint.has(projection + "bias") || checkpoint.has(projection + "biases"));
  // This layer has both.
  EXPECT_NE(checkpoint.tensor("model.vision_embedder.patch_dense.weight", {32, 6912}).offsets.data,
            nullptr);
  checkpoint.tensor("model.vision_embedder.patch_dense.bias", {32});
}

TEST(Towers, AreFoundInWhicheverShardHoldsThem) {
  const TemporaryFolder folder;
  const fs::path model = copy_fixture(folder, "gemma4-unified-mlx");
  fs::rename(model / "model.safetensors", model / "part-b.safetensors");
  folder.write(model / "part-a.safetensors",
               safetensors_file(R"({"a": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})",
                                bytes_of(1.0F)));
  folder.write(model / "model.safetensors.index.json", R"({"weight_map": {"a": "part-a.safetensors",
      "embed_vision.embedding_projection.weight": "part-b.safetensors"}})");
  open_checkpoint(model).tensor(kVisionProjection, {32, 32});
}

}  // namespace
}  // namespace quern::testing
