#include "checkpoint/quantize.h"

#include <gmock/gmock.h>

#include <random>

#include "checkpoint/samples.h"
#include "checkpoint/views.h"

namespace quern::testing {
namespace {

Weight normal_weight(int rows, int columns) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): tests repeat themselves
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<float> values(static_cast<size_t>(rows) * columns);
  for (float& value : values) value = normal(random);
  return float_weight("w", rows, std::move(values));
}

TEST(Quantize, LosesLessThanRoundingToTheExtreme) {
  const Weight weight = normal_weight(64, 256);
  EXPECT_LT(distance(converted(weight, Type::q8_0), weight), 0.0056);
  EXPECT_LT(distance(converted(weight, Type::q4_0), weight), 0.083);  // plain rounding gives 0.086
}

TEST(Quantize, RecoversWeightsThatLieOnTheGrid) {
  std::vector<float> values(96);  // the last block is all zeros
  for (int i = 0; i < 64; ++i)
    values[i] = static_cast<float>(i * 7 % 16 - 8) * (i < 32 ? 0.25F : -3);
  EXPECT_EQ(unpack(converted(float_weight("w", 1, values), Type::q4_0)), values);
}

TEST(Quantize, ReadsThroughViewsAndCanBeSliced) {
  const Weight stored = normal_weight(64, 32);
  Weight view = transposed(stored);
  view.paired_head = 8;
  const Weight copy = float_weight("w", view.rows, unpack(view));
  const Weight packed = slice_rows(converted(view, Type::q4_0), 8, 16);
  EXPECT_EQ(packed.bytes(), 16 * 2 * 18);
  EXPECT_EQ(unpack(packed), unpack(converted(slice_rows(copy, 8, 16), Type::q4_0)));

  std::vector<uint8_t> bytes(36);
  copy_row(packed, 0, 3, bytes.data());
  EXPECT_EQ(unpack(dense_weight("w", packed.encoding, 1, 1, 64, {bytes.data()}, nullptr)),
            unpack(converted(slice_rows(copy, 11, 1), Type::q4_0)));
}

TEST(Quantize, ChoosesByRoleAndReadsNothing) {
  struct Case {
    const char* name;
    int rows;
    int columns;
    Type expected;
  };
  for (const Case& each :
       std::vector<Case>{{"model.layers.0.mlp.up_proj.weight", 128, 64, Type::q4_0},
                         {"model.layers.0.experts.down_proj.weight", 128, 64, Type::q4_0},
                         {"model.embed_tokens.weight", 128, 64, Type::q8_0},
                         {"lm_head.weight", 128, 64, Type::q8_0},
                         {"model.audio_tower.output_proj.weight", 128, 64, Type::q8_0},
                         {"model.layers.0.mlp.up_proj.weight", 128, 80, Type::bf16},
                         {"model.layers.0.mlp.up_proj.weight", 32, 32, Type::bf16},
                         {"model.layers.0.experts.up_proj.bias", 128, 64, Type::bf16},
                         {"model.norm.weight", 1, 8192, Type::bf16},
                         {"model.layers.0.router.proj.weight", 128, 64, Type::bf16},
                         {"model.embed_tokens_per_layer.weight", 128, 64, Type::bf16},
                         {"model.vision_embedder.patch_dense.weight", 128, 64, Type::bf16}}) {
    Checkpoint checkpoint;
    // There are no bytes to read.
    add_tensor(checkpoint, each.name,
               dense_weight("", {.type = Type::bf16}, 1, each.rows, each.columns, {}, nullptr));
    quantize(checkpoint, Type::q4_0);
    EXPECT_EQ(checkpoint.tensors.at(each.name).encoding.type, each.expected) << each.name;
  }
}

TEST(Quantize, LeavesAloneWhatIsPackedAlready) {
  const Checkpoint stored = open_checkpoint(kModels / "qwen3-mlx");
  const Checkpoint packed = open_checkpoint(kModels / "qwen3-mlx", {.quantize = Type::q8_0});
  for (const auto& [name, weight] : stored.tensors) {
    const Encoding floats_become{.type = Type::q8_0};
    EXPECT_EQ(packed.tensors.at(name).encoding,
              name.ends_with("up_proj.weight") ? floats_become : weight.encoding)
        << name;
  }
}

}  // namespace
}  // namespace quern::testing
