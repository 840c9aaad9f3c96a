#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/pipeline_samples.h"
#include "checkpoint/renaming.h"
#include "checkpoint/samples.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr float kRecordedStrength = 0.75F;
constexpr float kAlpha = 6;  // with a rank of 4
constexpr double kBf16Rounding = 0.002;
const std::string kAttention = "transformer.layers.0.attention.";

class LoraFiles : public ::testing::Test {
 protected:
  Lora write(const RawTensors& tensors, float strength = 1) {
    const std::string name = std::to_string(++files_) + ".safetensors";
    return {write_raw(folder_.path() / name, tensors), strength};
  }
  static Checkpoint merged(const std::vector<Lora>& loras, const fs::path& model = kTinyPipeline) {
    return open_with_tiny_parts(model, {.loras = loras}).transformer;
  }
  std::string refusal(const RawTensors& tensors) {
    return error_of([&] { merged({write(tensors)}); });
  }

  // The same update of Q, K and V as one product and as three, which then share their down matrix.
  std::pair<RawTensors, RawTensors> fused_and_split() const {
    const RawTensor& down = lora_.at(kAttention + "to_q.lora_A.weight");
    RawTensor all{.type = Type::bf16, .shape = {384, 4}};
    RawTensors split;
    for (const char* part : {"to_q", "to_k", "to_v"}) {
      const std::string up = kAttention + part + ".lora_B.weight";
      split[kAttention + part + ".lora_A.weight"] = down;
      split[up] = lora_.at(up);
      all.bytes += lora_.at(up).bytes;
    }
    return {{{kAttention + "qkv.lora_A.weight", down}, {kAttention + "qkv.lora_B.weight", all}},
            split};
  }

  RawTensors lora_ = read_raw(kTinyLora);
  const Checkpoint expected_ = merged({{kTinyLora}});
  TemporaryFolder folder_;
  int files_ = 0;
};

TEST_F(LoraFiles, MergesAsPeftDoes) {
  RawTensors wide = single_file_tensors("transformer");
  for (auto& [name, tensor] : wide) tensor = RawTensor::of(tensor.values(), tensor.shape);
  const Checkpoint ours =
      merged({{kTinyLora, kRecordedStrength}}, write_raw(folder_.path() / "f32.safetensors", wide));
  int compared = 0;
  for (const auto& [key, rows] : read_raw(kPictures / "z-image.answers")) {
    if (!key.starts_with("merged.")) continue;
    const std::string name = key.substr(key.find('.') + 1);
    Weight weight = ours.tensors.at(name);
    weight.paired_head = 0;
    const int64_t end = weight.rows == 352 ? 341 : weight.rows;  // before the padding
    for (int64_t row = 0; row < rows.shape[0]; ++row) {
      const Weight theirs = slice_rows(float_weight(key, rows.shape[0], rows.values()), row, 1);
      EXPECT_LT(distance(slice_rows(weight, end - rows.shape[0] + row, 1), theirs), 1e-6) << name;
    }
    ++compared;
  }
  EXPECT_EQ(compared, 12);
  EXPECT_EQ(differences(expected_, merged({})).size(), 12);
}

TEST_F(LoraFiles, ReadsEveryStyleOfKey) {
  struct Style {
    std::string prefix, down, up;
    Renaming::Rules names;
    char separator = '.';
  };
  const Renaming::Rules single{{"to_out.0", "out"},
                               {"all_x_embedder.2-1", "x_embedder"},
                               {"all_final_layer.2-1", "final_layer"}};
  for (const Style& style : std::vector<Style>{
           {"diffusion_model.", ".lora_A.weight", ".lora_B.weight", single},
           {"", ".lora_A.default.weight", ".lora_B.default.weight"},
           {"lora_unet_", ".lora_down.weight", ".lora_up.weight", {}, '_'},
           {"lora_unet_", ".lora_down.weight", ".lora_up.weight", single, '_'},
           {"", ".lora.down.weight", ".lora.up.weight", {{"to_q", "to.q"}, {"to_k", "to.k"}}}}) {
    RawTensors renamed;
    for (const auto& [key, tensor] : lora_) {
      const size_t first = key.find('.') + 1;
      std::string module =
          replace_within(style.names, key.substr(first, key.find(".lora_") - first));
      std::ranges::replace(module, '.', style.separator);
      module.insert(0, style.prefix);
      renamed[module + (key.ends_with("A.weight") ? style.down : style.up)] = tensor;
      renamed[module + ".alpha"] = RawTensor::of({kAlpha}, {}, Type::f16);
    }
    EXPECT_THAT(differences(merged({write(renamed)}), expected_), IsEmpty())
        << renamed.begin()->first;
  }
}

TEST_F(LoraFiles, TakesAlphaFromWhereverItIs) {
  EXPECT_THAT(differences(merged({write(lora_, kAlpha / 4)}), expected_), IsEmpty());

  const Lora peft{write_raw(folder_.path() / "adapter_model.safetensors", lora_)};
  folder_.write("adapter_config.json",
                R"({"lora_alpha": 3, "use_rslora": true, "alpha_pattern": {"attention.to_v": 1}})");
  EXPECT_THAT(differences(merged({peft}), expected_),
              ::testing::ElementsAre("layers.0.attention.to_v.weight"));

  for (const auto& [key, tensor] : RawTensors(lora_)) {
    lora_[key.substr(0, key.find(".lora_")) + ".alpha"] = {.bytes = bytes_of(int64_t{6}),
                                                           .dtype = "I64"};
  }
  EXPECT_THAT(differences(merged({write(lora_)}), expected_), IsEmpty());
}

TEST_F(LoraFiles, MeetsEitherLayoutFusedOrSplit) {
  auto [fused, split] = fused_and_split();
  const Checkpoint expected = merged({write(split)});
  EXPECT_EQ(differences(expected, merged({})).size(), 3);
  RawTensors both = split;
  both.insert(fused.begin(), fused.end());
  const fs::path single =
      write_raw(folder_.path() / "single.safetensors", single_file_tensors("transformer"));
  for (const fs::path& model : {kTinyPipeline, single}) {
    for (const RawTensors& tensors : {fused, split, both}) {
      EXPECT_THAT(differences(merged({write(tensors)}, model), expected), IsEmpty());
    }
  }
}

TEST_F(LoraFiles, AddsSeveralFilesBeforeRounding) {
  const Checkpoint twice = merged({{kTinyLora, 3}, {kTinyLora, -2}});
  EXPECT_THAT(differences(twice, expected_, kBf16Rounding / 10), IsEmpty());
  EXPECT_THAT(differences(merged({{kTinyLora, 0}}), merged({})), IsEmpty());
}

TEST_F(LoraFiles, KeepsAQuantizedMatrixPacked) {
  RawTensors tensors = single_file_tensors("transformer");
  RawTensor& qkv = tensors.at("layers.0.attention.qkv.weight");
  qkv = RawTensor::of(qkv.values(), qkv.shape, Type::q4_0);
  const fs::path packed = write_raw(folder_.path() / "packed.gguf", tensors);
  qkv = RawTensor::of(qkv.values(), qkv.shape);
  const Checkpoint unpacked =
      merged({{kTinyLora}}, write_raw(folder_.path() / "f32.gguf", tensors));

  const std::string query = "layers.0.attention.to_q.weight";
  const Checkpoint ours = merged({{kTinyLora}}, packed);
  EXPECT_EQ(ours.tensors.at(query).encoding.type, Type::q8_0);
  EXPECT_THAT(differences(ours, unpacked, 0.006), IsEmpty());
  const Pipeline small =
      open_with_tiny_parts(packed, {.loras = {{kTinyLora}}, .quantize = Type::q4_0});
  EXPECT_EQ(small.transformer.tensors.at(query).encoding.type, Type::q4_0);
  EXPECT_LT(distance(small.transformer.tensors.at(query), unpacked.tensors.at(query)), 0.09);
}

TEST_F(LoraFiles, RefusesWhatItCannotApply) {
  const RawTensor row = RawTensor::of(std::vector<float>(128), {1, 128});
  for (const auto& [key, problem] :
       {std::pair{"transformer.layers.7.attention.to_q.lora_A.weight", "matches nothing"},
        {"lora_te_layers_0_mlp_up_proj.lora_down.weight", "matches nothing"},
        {"transformer.layers.0.attention.to_q.dora_scale", "DoRA"},
        {"transformer.layers.1.attention.to_q.lora_A.weight", "has no up matrix"},
        {"transformer.layers.0.attention.to_q.lora_down.weight", "repeats another"},
        {"transformer.layers.0.attention.to_q.lora_A.weight", "[128, 4] and [1, 128]"},
        {"transformer.layers.0.attention.to_q.alpha", "[128]"}}) {
    RawTensors changed = lora_;
    changed[key] = row;
    EXPECT_THAT(refusal(changed), AllOf(HasSubstr(key), HasSubstr(problem)));
  }
  EXPECT_THAT(refusal({}), HasSubstr("holds no tensors"));
  EXPECT_THAT(error_of([] { merged({{kTinyLora, NAN}}); }), HasSubstr("a finite number"));
}

}  // namespace
}  // namespace quern::testing
