#include "checkpoint/checkpoint.h"

#include <utility>

#include "base/error.h"
#include "checkpoint/container.h"
#include "checkpoint/encoder_layouts.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/gemma4_layouts.h"
#include "checkpoint/gguf_families.h"
#include "checkpoint/gpt_oss_layouts.h"
#include "checkpoint/packed_tensors.h"
#include "checkpoint/pipeline.h"
#include "checkpoint/quantize.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

std::vector<int64_t> without_leading_ones(std::vector<int64_t> shape) {
  while (shape.size() > 1 && shape.front() == 1) shape.erase(shape.begin());
  return shape;
}

// A model saved without its head, such as Qwen3Model, names its tensors from one level down.
void add_model_prefix(Checkpoint& checkpoint) {
  for (const auto& [name, weight] : std::exchange(checkpoint.tensors, {})) {
    add_tensor(checkpoint, name.starts_with("lm_head.") ? name : "model." + name, weight);
  }
}

Checkpoint open_safetensors(const Container& container) {
  const std::filesystem::path config_file = container.folder / "config.json";
  if (!is_present(config_file)) {
    fail(Fault::io, "{} is missing; safetensors weights need it beside them", config_file.string());
  }
  Checkpoint checkpoint{.path = container.path, .config = Config::read(config_file)};
  check_quantization_method(checkpoint.config);
  checkpoint.format = is_mlx_quantized(checkpoint.config) ? "MLX" : "safetensors";
  add_stored_tensors(checkpoint, read_safetensors(container.path));
  if (checkpoint.has("embed_tokens.weight")) add_model_prefix(checkpoint);
  if (is_original_gpt_oss(checkpoint)) {
    adapt_original_gpt_oss(checkpoint);
  } else if (checkpoint.config.text("model_type", "") == "gpt_oss") {
    adapt_gpt_oss(checkpoint);
  } else if (encoder_family(checkpoint.config) != EncoderFamily::none) {
    adapt_encoder(checkpoint);
  } else if (is_gemma4(checkpoint.config)) {
    adapt_gemma4(checkpoint);
  }
  return checkpoint;
}

[[noreturn]] void refuse_without_weights(const std::filesystem::path& path) {
  constexpr std::string_view kExpected = "a safetensors, GGUF or gpt-oss Metal file";
  if (!is_folder(path)) refuse_foreign(MappedFile(path), kExpected);
  for (const std::string_view extension : {".bin", ".pt", ".pth"}) {
    for (const auto& file : files_with_extension(path, extension)) {
      if (file.filename() != "training_args.bin") refuse_foreign(MappedFile(file), kExpected);
    }
  }
  fail(Fault::bad_input, "{} holds no model; expected *.safetensors, *.gguf or model.bin in it",
       path.string());
}

Checkpoint open_as_stored(const std::filesystem::path& path, const std::filesystem::path& mmproj) {
  const Container container = find_container(path);
  if (!mmproj.empty() && container.kind != Container::Kind::gguf) {
    fail(Fault::usage, "{} is not a GGUF model, so it takes no mmproj file", path.string());
  }
  switch (container.kind) {
    case Container::Kind::safetensors: return open_safetensors(container);
    case Container::Kind::gguf: return open_gguf(container.path, mmproj);
    case Container::Kind::metal: return open_metal(container.path);
    case Container::Kind::no_weights: break;
  }
  refuse_without_weights(path);
}

}  // namespace

const Weight& Checkpoint::tensor(std::string_view name, const std::vector<int64_t>& shape) const {
  const auto found = tensors.find(name);
  if (found == tensors.end()) {
    if (const auto other = unreadable.find(name); other != unreadable.end()) {
      fail(Fault::unsupported, "{}: tensor {} is {}; expected {} in F32, F16 or BF16",
           path.string(), printable(name), other->second, format_shape(shape));
    }
    fail(Fault::bad_input, "{} lacks tensor {}, which its config calls for", path.string(),
         printable(name));
  }
  const Weight& weight = found->second;
  const auto stored = without_leading_ones({weight.matrices, weight.rows, weight.columns});
  if (stored != without_leading_ones(shape)) {
    fail(Fault::bad_input, "{}: tensor {} is {}; its config calls for {}", path.string(),
         printable(name), format_shape(stored), format_shape(shape));
  }
  return weight;
}

Checkpoint open_checkpoint(const std::filesystem::path& path, const OpenOptions& options) try {
  Checkpoint checkpoint = open_as_stored(path, options.mmproj);
  if (options.quantize) quantize(checkpoint, *options.quantize);
  return checkpoint;
} catch (const Error&) {
  if (!is_pipeline(path)) throw;
  fail(Fault::unsupported, "{} is a model that makes pictures; use `quern image`", path.string());
}

}  // namespace quern
