// Z-Image's folders and single files.
#include <gmock/gmock.h>

#include "checkpoint/pipeline_samples.h"
#include "checkpoint/samples.h"
#include "support/errors.h"
#include "synth/formats.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr char kQkv[] = "layers.1.attention.qkv.weight";

std::string type_of(const Checkpoint& checkpoint, const std::string& module) {
  return to_string(checkpoint.tensors.at(module + ".weight").encoding);
}

class PipelineFiles : public ::testing::Test {
 protected:
  fs::path write(const fs::path& name, const RawTensors& tensors) const {
    return write_raw(folder_.path() / name, tensors);
  }
  fs::path write_transformer(const fs::path& name = "model.safetensors") const {
    return write(name, transformer_);
  }
  fs::path copy_pipeline(const fs::path& name) const {
    fs::create_directories(folder_.path() / name);
    fs::copy(kTinyPipeline, folder_.path() / name, fs::copy_options::recursive);
    return folder_.path() / name;
  }
  std::string refusal() const {
    return error_of([&] { open_with_tiny_parts(write_transformer()); });
  }

  const Pipeline tiny_ = open_pipeline(kTinyPipeline);
  RawTensors transformer_ = single_file_tensors("transformer");
  TemporaryFolder folder_;
};

TEST_F(PipelineFiles, OrdersEachHeadForHalfSplitRotation) {
  RawTensors tensors = read_raw(kTinyPipeline / "transformer");
  for (auto& [name, tensor] : tensors) {
    if (name.find("attention.norm_") == std::string::npos) continue;
    tensor.shape = {64};
    tensor.bytes.resize(tensor.bytes.size() / 2);
  }
  write("two/diffusion_pytorch_model.safetensors", tensors);
  folder_.write("two/config.json",
                R"({"dim": 128, "n_heads": 2, "cap_feat_dim": 32, "in_channels": 16})");
  const Checkpoint two = open_with_tiny_parts(folder_.path() / "two").transformer;
  const auto expect_row = [&](const std::string& module, size_t row, size_t stored_row) {
    const std::string name = "layers.0.attention." + module + ".weight";
    const size_t width = module.starts_with("norm") ? 1 : 128;
    EXPECT_EQ(unpack(two.tensors.at(name))[row * width], tensors[name].values()[stored_row * width])
        << name << " " << row;
  };
  for (const char* module : {"to_q", "to_k", "norm_q", "norm_k"}) {
    expect_row(module, 5, 10);
    expect_row(module, 32 + 5, 11);
  }
  expect_row("to_k", 64 + 32 + 5, 64 + 11);
  expect_row("to_v", 5, 5);
}

TEST_F(PipelineFiles, PutsAConvolutionsChannelsLast) {
  const std::string name = "decoder.conv_in.weight";
  const std::vector<float> stored = read_raw(kTinyPipeline / "vae").at(name).values();
  const std::vector<float> ours = unpack(tiny_.vae.tensor(name, {32, 144}));
  EXPECT_EQ(ours[(2 * 9 + 7) * 16 + 5], stored[(2 * 16 + 5) * 9 + 7]);
  EXPECT_EQ(tiny_.vae.tensor("encoder.down_blocks.1.resnets.0.conv_shortcut.weight", {16, 8}).rows,
            16);
}

TEST_F(PipelineFiles, PadsAnOddFeedForwardWithZeros) {
  const std::string name = "layers.0.feed_forward.w2.weight";
  EXPECT_EQ(tiny_.transformer.config.count("intermediate_size"), 352);
  const std::vector<float> ours = unpack(tiny_.transformer.tensor(name, {128, 352}));
  EXPECT_EQ(ours[352 + 340], transformer_.at(name).values()[341 + 340]);
  EXPECT_EQ(ours[352 + 341], 0);
}

TEST_F(PipelineFiles, ReadsShardsInF32) {
  const fs::path copy = copy_pipeline("wide");
  for (const auto& entry : fs::directory_iterator(copy / "transformer")) {
    if (entry.path().extension() != ".safetensors") continue;
    const fs::path alone = folder_.path() / "shard";  // away from the index, which ties shards
    fs::rename(entry, alone);
    RawTensors tensors = read_raw(alone);
    for (auto& [name, tensor] : tensors) tensor = RawTensor::of(tensor.values(), tensor.shape);
    write_raw(entry, tensors);
  }
  const Checkpoint wide = open_pipeline(copy).transformer;
  EXPECT_EQ(type_of(wide, "layers.0.attention.to_q"), "F32");
  EXPECT_THAT(differences(wide, tiny_.transformer), IsEmpty());
}

TEST_F(PipelineFiles, FindsAndReadsComfyUisFiles) {
  transformer_["norm_final.weight"] = RawTensor::of({1}, {1});
  const fs::path model = write("diffusion_models/z/z_image_turbo_bf16.safetensors",
                               with_prefix("model.diffusion_model.", transformer_));
  const auto missing = [&] { return error_of([&] { open_pipeline(model); }); };
  EXPECT_THAT(missing(), AllOf(HasSubstr("qwen_3_4b.safetensors"), HasSubstr("--text-encoder")));
  write("text_encoders/qwen_3_4b.safetensors", single_file_tensors("text_encoder"));
  EXPECT_THAT(missing(), AllOf(HasSubstr("ae.safetensors"), HasSubstr("--vae")));
  write("vae/ae.safetensors", single_file_tensors("vae"));
  EXPECT_THAT(missing(), HasSubstr("--tokenizer"));
  fs::copy(kTinyPipeline / "tokenizer/tokenizer.json", folder_.path() / "text_encoders");

  const Pipeline comfy = open_pipeline(model);
  EXPECT_THAT(differences(comfy.transformer, tiny_.transformer), IsEmpty());
  EXPECT_THAT(differences(comfy.text_encoder, tiny_.text_encoder), IsEmpty());
  EXPECT_THAT(differences(comfy.vae, tiny_.vae), IsEmpty());
  EXPECT_TRUE(std::holds_alternative<TokenizerFile>(open_text_assets(comfy.tokenizer).vocabulary));
  for (const auto part : {&Pipeline::transformer, &Pipeline::text_encoder, &Pipeline::vae}) {
    const Config& inferred = (comfy.*part).config;
    const Config& saved = (tiny_.*part).config;
    for (const char* key : {"dim", "n_heads", "n_kv_heads", "n_layers", "n_refiner_layers",
                            "in_channels", "norm_eps", "t_scale", "intermediate_size", "head_dim",
                            "num_attention_heads", "num_key_value_heads", "num_hidden_layers",
                            "rms_norm_eps", "layers_per_block", "scaling_factor", "shift_factor"}) {
      EXPECT_EQ(inferred.number(key, 0), saved.number(key, 0)) << key;
    }
    for (const char* key : {"axes_dims", "axes_lens", "all_patch_size", "block_out_channels"}) {
      EXPECT_EQ(inferred.integers(key), saved.integers(key)) << key;
    }
  }
}

TEST_F(PipelineFiles, TakesAllThreeNetworksFromOneFile) {
  RawTensors all = with_prefix("model.diffusion_model.", transformer_);
  all.merge(
      with_prefix("text_encoders.qwen3_4b.transformer.", single_file_tensors("text_encoder")));
  all.merge(with_prefix("vae.", single_file_tensors("vae")));
  const Pipeline one = open_pipeline(write("all.safetensors", all), {.tokenizer = kTinyPipeline});
  EXPECT_THAT(differences(one.transformer, tiny_.transformer), IsEmpty());
  EXPECT_THAT(differences(one.text_encoder, tiny_.text_encoder), IsEmpty());
  EXPECT_THAT(differences(one.vae, tiny_.vae), IsEmpty());
}

TEST_F(PipelineFiles, ReadsGgufWithMixedTypes) {
  for (auto& [name, tensor] : transformer_) {
    if (name.ends_with("pad_token")) tensor = RawTensor::of(tensor.values(), {128}, Type::f16);
    if (name.ends_with("qkv.weight"))
      tensor = RawTensor::of(tensor.values(), tensor.shape, Type::q8_0);
    if (name.ends_with("out.weight"))
      tensor = RawTensor::of(tensor.values(), tensor.shape, Type::q4_0);
  }
  const fs::path model = write_transformer("z_image-Q4_0.gguf");
  synth::Order qwen{synth::presets().at("qwen3-4b").architecture,
                    folder_.path() / "Qwen3-4B-Q8_0.gguf", "Q8_0"};
  qwen.model.layers = 2;
  qwen.model.hidden = qwen.model.intermediate = 32;
  qwen.model.vocabulary = 512;
  write_files(plan_gguf(qwen), 0, 1);

  const Pipeline packed = open_pipeline(model, {.vae = kTinyPipeline});
  EXPECT_EQ(type_of(packed.transformer, "layers.0.attention.to_k"), "Q8_0");
  EXPECT_EQ(type_of(packed.transformer, "layers.0.attention.to_out.0"), "Q4_0");
  EXPECT_THAT(differences(packed.transformer, tiny_.transformer, 0.09), IsEmpty());
  EXPECT_EQ(packed.text_encoder.config.count("num_hidden_layers"), 2);
  EXPECT_EQ(packed.tokenizer, qwen.out);

  fs::copy(qwen.out, folder_.path() / "Qwen3-4B-Q4_0.gguf");
  EXPECT_THAT(error_of([&] { open_pipeline(model); }), HasSubstr("choose with --text-encoder"));
}

TEST_F(PipelineFiles, WidensFp8WithItsScales) {
  RawTensor& qkv = transformer_.at(kQkv);
  qkv.type = Type::f8_e4m3;
  qkv.bytes.assign(qkv.bytes.size() / 2, '\x38');
  qkv.bytes.replace(qkv.bytes.size() - 4, 4, "\x01\x7e\xc5\x08");
  const auto last_values = [&] {
    const Pipeline pipeline = open_with_tiny_parts(write_transformer());
    const auto values = unpack(pipeline.transformer.tensors.at("layers.1.attention.to_v.weight"));
    return std::vector<float>(values.end() - 5, values.end());
  };
  EXPECT_THAT(last_values(), ElementsAre(1, 0x1p-9, 448, -3.25, 0x1p-6));

  transformer_["layers.1.attention.qkv.scale_weight"] = RawTensor::of({0.5}, {});
  transformer_["layers.1.attention.qkv.scale_input"] = RawTensor::of({7}, {});
  EXPECT_THAT(last_values(), ElementsAre(0.5, 0x1p-10, 224, -1.625, 0x1p-7));

  transformer_.erase("layers.1.attention.qkv.scale_weight");
  std::vector<float> scales(384, 1);
  scales.back() = 2;
  transformer_["layers.1.attention.qkv.weight_scale"] = RawTensor::of(scales, {384, 1});
  EXPECT_THAT(last_values(), ElementsAre(2, 0x1p-8, 896, -6.5, 0x1p-5));

  transformer_["layers.1.attention.qkv.weight_scale"] = RawTensor::of({1, 2, 3}, {3, 1});
  EXPECT_THAT(refusal(), HasSubstr("not one float or one for each row"));
  transformer_["layers.1.attention.qkv.block_scale"] = RawTensor::of({1}, {1});
  EXPECT_THAT(refusal(), AllOf(HasSubstr("block_scale"), HasSubstr("unknown kind of FP8")));
  qkv.dtype = "F8_E5M2";
  EXPECT_THAT(refusal(), AllOf(HasSubstr(kQkv), HasSubstr("F8_E5M2")));
}

TEST_F(PipelineFiles, QuantizesTheLargeMatricesOfTwoNetworks) {
  const Pipeline packed = open_pipeline(kTinyPipeline, {.quantize = Type::q4_0});
  for (const auto& [module, type] : {std::pair{"layers.0.attention.to_q", "Q4_0"},
                                     {"context_refiner.0.feed_forward.w2", "Q4_0"},
                                     {"layers.0.adaLN_modulation.0", "Q8_0"},
                                     {"t_embedder.mlp.0", "BF16"},
                                     {"all_x_embedder.2-1", "BF16"},
                                     {"all_final_layer.2-1.linear", "BF16"}}) {
    EXPECT_EQ(type_of(packed.transformer, module), type) << module;
  }
  EXPECT_THAT(differences(packed.transformer, tiny_.transformer, 0.09), IsEmpty());
  EXPECT_EQ(type_of(packed.text_encoder, "model.layers.0.self_attn.q_proj"), "Q4_0");
  EXPECT_THAT(differences(packed.vae, tiny_.vae), IsEmpty());
}

TEST_F(PipelineFiles, TellsTurboFromBase) {
  using enum PipelineVariant;
  for (const auto& [name, variant, shift] : {std::tuple{"z_image_turbo_bf16.safetensors", turbo, 3},
                                             {"z-image-Q8_0.gguf", base, 6},
                                             {"zImageRealism.safetensors", unknown, 3}}) {
    const Pipeline pipeline = open_with_tiny_parts(write_transformer(name));
    EXPECT_EQ(pipeline.variant, variant) << name;
    EXPECT_EQ(pipeline.scheduler.number("shift"), shift) << name;
  }
  EXPECT_EQ(tiny_.variant, turbo);
  EXPECT_EQ(open_pipeline(copy_pipeline("models--Tongyi-MAI--Z-Image/snapshots/a")).variant, base);
  const fs::path copy = copy_pipeline("copy");
  folder_.write("copy/scheduler/scheduler_config.json", R"({"shift": 6.0})");
  EXPECT_EQ(open_pipeline(copy).variant, base);
}

TEST_F(PipelineFiles, AreToldFromOtherModels) {
  EXPECT_TRUE(is_pipeline(kTinyPipeline));
  EXPECT_TRUE(is_pipeline(write_transformer("a.gguf")));
  for (const fs::path& other : {kModels / "qwen3", kModels / "llama-k-quants.gguf", kTinyLora,
                                kTinyPipeline / "vae", fs::path("missing")}) {
    EXPECT_FALSE(is_pipeline(other)) << other;
  }
  EXPECT_THAT(error_of([] { open_checkpoint(kTinyPipeline); }), HasSubstr("quern image"));
  EXPECT_THAT(open_text_assets(kTinyPipeline).chat_template, HasSubstr("<|im_start|>"));
}

TEST_F(PipelineFiles, RefusesPartsThatDoNotFit) {
  const auto with = [](const fs::path& model, const PipelineOptions& options) {
    return error_of([&] { open_with_tiny_parts(model, options); });
  };
  EXPECT_THAT(with(kModels / "qwen3", {}), HasSubstr("is not a Z-Image transformer"));
  EXPECT_THAT(with(kTinyPipeline, {.text_encoder = kModels / "llama"}), HasSubstr("is Qwen3"));
  EXPECT_THAT(with(kTinyPipeline, {.text_encoder = kModels / "qwen3"}),
              AllOf(HasSubstr("hidden_size is 64"), HasSubstr("needs 32")));
  EXPECT_THAT(with(kTinyPipeline, {.vae = kTinyLora}), HasSubstr("is not a VAE"));

  const fs::path copy = copy_pipeline("copy");
  fs::remove(copy / "transformer/diffusion_pytorch_model-00002-of-00002.safetensors");
  EXPECT_THAT(with(copy, {}), HasSubstr("only 1 of the model's 2 files"));
  folder_.write("copy/model_index.json", R"({"_class_name": "FluxPipeline"})");
  EXPECT_THAT(with(copy, {}), HasSubstr("\"FluxPipeline\" is not supported"));

  transformer_[kQkv] = RawTensor::of(std::vector<float>(384), {3, 128});
  EXPECT_THAT(refusal(), HasSubstr("calls for [128, 128]"));
}

TEST_F(PipelineFiles, RefusesOmniAndControlNetByName) {
  transformer_["siglip_pad_token"] = RawTensor::of({1}, {1});
  EXPECT_THAT(refusal(), HasSubstr("Z-Image Omni"));
  transformer_ = {{"control_all_x_embedder.2-1.weight", RawTensor::of({1}, {1})}};
  EXPECT_THAT(refusal(), HasSubstr("Z-Image ControlNet"));
  const fs::path copy = copy_pipeline("copy");
  folder_.write("copy/transformer/config.json", R"({"siglip_feat_dim": 1152})");
  EXPECT_THAT(error_of([&] { open_pipeline(copy); }), HasSubstr("Z-Image Omni"));
}

TEST_F(PipelineFiles, SynthPlansThePublishedSizes) {
  const synth::Order order{synth::presets().at("z-image").architecture, folder_.path() / "full"};
  std::map<std::string, int64_t> parameters;
  for (const synth::FilePlan& file : plan_z_image(order)) {
    for (const synth::Piece& piece : file.pieces) {
      if (!std::holds_alternative<synth::Noise>(piece.content)) continue;
      parameters[file.path.parent_path().filename()] += piece.bytes / 2;
    }
  }
  EXPECT_EQ(parameters["transformer"], 6'154'908'736);
  EXPECT_EQ(parameters["text_encoder"], 4'022'468'096);
  EXPECT_EQ(parameters["vae"], 83'819'683);
}

}  // namespace
}  // namespace quern::testing
