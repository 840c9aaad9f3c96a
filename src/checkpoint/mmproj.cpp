#include "checkpoint/mmproj.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "checkpoint/container.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/gemma4_layouts.h"
#include "checkpoint/mmproj_names.h"
#include "checkpoint/renaming.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

constexpr int kColors = 3;

// The stored weight of a clipped layer lies one level below its bounds.
std::string tower_name(const Renaming& names, std::string_view stored) {
  constexpr std::string_view kInner = ".linear";
  std::string name = names.apply(stored);
  const size_t inner = name.find(".linear.");
  if (inner != std::string::npos && !name.ends_with(".weight")) name.erase(inner, kInner.size());
  return name;
}

Weight without_softplus(const Weight& weight) {
  std::vector<float> values = unpack(weight);
  for (float& value : values) {
    value = static_cast<float>(value + std::log(-std::expm1(-double{value})));
  }
  return float_weight(weight.name, 1, std::move(values));
}

// Reads one file into a checkpoint of its own, so that a refusal leaves the model's untouched.
class TowerReader {
 public:
  TowerReader(const fs::path& path, const Checkpoint& model)
      : file_(path), metadata_(file_.metadata()), model_(model), towers_{.path = path} {}

  Checkpoint read() && {
    const std::string vision = projector_type("vision");
    const std::string audio = projector_type("audio");
    if (vision.empty() && audio.empty()) {
      fail(Fault::bad_input, "{} holds no vision or audio tower; expected the mmproj file of {}",
           metadata_.source(), model_.path.string());
    }
    const bool encoder_free = vision == "gemma4uv" || audio == "gemma4ua";
    add_tensors(encoder_free ? kPatchEmbedderGgufNames : kVisionGgufNames);
    Config& config = towers_.config;
    if (encoder_free && is_gemma4(model_.config)) config.set("model_type", "gemma4_unified");
    if (!vision.empty()) config.set("vision_config", encoder_free ? patch_embedder() : encoder());
    if (!audio.empty()) config.set("audio_config", encoder_free ? frame_embedder() : conformer());
    return std::move(towers_);
  }

 private:
  // Empty when the file has no such tower.
  std::string projector_type(const std::string& sense) const {
    if (!metadata_.flag("clip.has_" + sense + "_encoder", false)) return {};
    const std::string type = metadata_.text("clip." + sense + ".projector_type",
                                            metadata_.text("clip.projector_type", "unnamed"));
    if (type != "gemma4" + sense.substr(0, 1) && type != "gemma4u" + sense.substr(0, 1)) {
      refuse_foreign_tower(
          fmt::format("its {} tower is {}, not Gemma 4's", sense, printable(type)));
    }
    const int width = count(sense + ".projection_dim");
    const int wanted = model_.config.section("text_config").count("hidden_size");
    if (width != wanted) {
      refuse_foreign_tower(fmt::format("it makes tokens {} wide, not {}", width, wanted));
    }
    return type;
  }

  [[noreturn]] void refuse_foreign_tower(const std::string& reason) const {
    fail(Fault::bad_input, "{} belongs to another model than {}: {}; use the one published with it",
         metadata_.source(), model_.path.string(), reason);
  }

  void add_tensors(const Renaming& vision_names) {
    for (const Weight& weight : file_.weights()) {
      const bool audio = weight.name.starts_with("a.") || weight.name.starts_with("mm.a.");
      const std::string name = tower_name(audio ? kAudioGgufNames : vision_names, weight.name);
      if (name.starts_with("model.")) add_tensor(towers_, name, restored(name, weight));
    }
  }

  static Weight restored(std::string_view name, const Weight& weight) {
    if (name.ends_with("patch_embedder.input_proj.weight")) {
      return interleaved(flattened(weight), kColors);
    }
    if (name.ends_with("patch_dense.weight") || name.find(".patch_ln1.") != name.npos) {
      return interleaved(weight, kColors);
    }
    if (name.ends_with(".pos_embedding")) return swap_matrices_and_rows(weight);
    if (name.ends_with(".conv.weight")) return flattened(weight);
    return name.ends_with(".per_dim_scale") ? without_softplus(weight) : weight;
  }

  int count(const std::string& key) const { return metadata_.count("clip." + key); }

  const Weight& tensor(const std::string& name) const {
    const auto found = towers_.tensors.find("model." + name);
    if (found != towers_.tensors.end()) return found->second;
    fail(Fault::bad_input, "{} lacks the tensor for {}", metadata_.source(), name);
  }

  Config section(const char* model_type, const std::string& sense) const {
    Config config;
    config.set("model_type", model_type);
    config.set("rms_norm_eps",
               metadata_.number("clip." + sense + ".attention.layer_norm_epsilon", 1e-6));
    return config;
  }

  Config transformer(const char* model_type, const std::string& sense) const {
    Config config = section(model_type, sense);
    config.set("hidden_size", count(sense + ".embedding_length"));
    config.set("num_hidden_layers", count(sense + ".block_count"));
    config.set("num_attention_heads", count(sense + ".attention.head_count"));
    config.set("use_clipped_linears", std::ranges::any_of(towers_.tensors, [&](const auto& named) {
                 return named.first.starts_with("model." + sense) && named.first.ends_with("_min");
               }));
    return config;
  }

  Config encoder() const {
    const std::string self_attn = "vision_tower.encoder.layers.0.self_attn.";
    const int64_t head = tensor(self_attn + "q_norm.weight").columns;
    Config config = transformer("gemma4_vision", "vision");
    config.set("intermediate_size", count("vision.feed_forward_length"));
    config.set("patch_size", count("vision.patch_size"));
    config.set("head_dim", head);
    config.set("num_key_value_heads", tensor(self_attn + "k_proj.linear.weight").rows / head);
    config.set("position_embedding_size",
               tensor("vision_tower.patch_embedder.position_embedding_table").rows);
    config.set("standardize", towers_.has("model.vision_tower.std_bias"));
    return config;
  }

  Config conformer() const {
    const auto channels = [&](int layer) {
      return tensor(fmt::format("audio_tower.subsample_conv_projection.layer{}.conv.weight", layer))
          .rows;
    };
    Config config = transformer("gemma4_audio", "audio");
    config.set("subsampling_conv_channels", std::vector{channels(0), channels(1)});
    config.set("conv_kernel_size",
               tensor("audio_tower.layers.0.lconv1d.depthwise_conv1d.weight").columns);
    config.set("output_proj_dims", tensor("audio_tower.output_proj.weight").rows);
    return config;
  }

  Config patch_embedder() const {
    const Weight& positions = tensor("vision_embedder.pos_embedding");
    Config config = section("gemma4_unified_vision", "vision");
    config.set("patch_size", count("vision.patch_size"));
    config.set("mm_posemb_size", positions.matrices);
    config.set("mm_embed_dim", positions.columns);
    config.set("output_proj_dims", positions.columns);
    return config;
  }

  Config frame_embedder() const {
    Config config = section("gemma4_unified_audio", "audio");
    config.set("audio_embed_dim", tensor("embed_audio.embedding_projection.weight").columns);
    return config;
  }

  GgufFile file_;
  Config metadata_;
  const Checkpoint& model_;
  Checkpoint towers_;
};

void add_media_tokens(Config& config, const GgufFile& model) {
  static const std::map<std::string, const char*, std::less<>> kKeys{
      {"<|image>", "boi_token_id"},    {"<|image|>", "image_token_id"},
      {"<image|>", "eoi_token_id"},    {"<|audio>", "boa_token_id"},
      {"<|audio|>", "audio_token_id"}, {"<audio|>", "eoa_token_index"},
      {"<|video|>", "video_token_id"}};
  const std::vector<std::string> tokens = model.strings("tokenizer.ggml.tokens");
  for (int64_t id = 0; id < std::ssize(tokens); ++id) {
    if (!tokens[id].starts_with('<')) continue;
    if (const auto key = kKeys.find(tokens[id]); key != kKeys.end()) config.set(key->second, id);
  }
}

void add_towers(Checkpoint& checkpoint, const GgufFile& model, const fs::path& file) {
  Checkpoint towers = TowerReader(file, checkpoint).read();
  Config& config = checkpoint.config;
  add_media_tokens(config, model);
  config.set("model_type", towers.config.text("model_type", config.text("model_type")));
  for (const char* key : {"vision_config", "audio_config"}) {
    if (towers.config.has(key)) config.set(key, towers.config.section(key));
  }
  checkpoint.tensors.merge(towers.tensors);
}

// Publishers put a split model in a folder named after its type, and the mmproj above that.
std::vector<fs::path> mmprojs_beside(const fs::path& model) {
  const fs::path folder = full_path(model).parent_path();
  const auto within = [&](const fs::path& place) {
    return rank_mmprojs(model, files_with_extension(place, ".gguf"));
  };
  const std::vector<fs::path> files = within(model.has_parent_path() ? model.parent_path() : ".");
  const bool nested =
      model.filename().string().find("-" + folder.filename().string()) != std::string::npos;
  return files.empty() && nested ? within(folder.parent_path()) : files;
}

// Whether `action` succeeds. The first reason for which one does not is kept.
bool attempt(std::string& refusal, const auto& action) try {
  action();
  return true;
} catch (const Error& error) {
  if (refusal.empty()) refusal = error.what();
  return false;
}

}  // namespace

void add_mmproj(Checkpoint& checkpoint, const GgufFile& model, const fs::path& named) {
  if (!named.empty()) return add_towers(checkpoint, model, named);
  std::string refusal;
  std::vector<fs::path> files;
  attempt(refusal, [&] { files = mmprojs_beside(checkpoint.path); });
  for (const fs::path& file : files) {
    if (attempt(refusal, [&] { add_towers(checkpoint, model, file); })) return;
  }
  checkpoint.tower_refusal =
      refusal.empty() ? "put the model's mmproj file beside it, or name one with --mmproj"
                      : refusal;
}

}  // namespace quern
