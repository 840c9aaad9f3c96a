// The files of a text-to-image model: Z-Image as a diffusers folder, single files or GGUF.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace quern {

/// Turbo is distilled to a few steps without guidance. Its tensors do not tell it from the base.
enum class PipelineVariant : uint8_t { unknown, turbo, base };

/// Three networks under diffusers' tensor names and config keys, whichever files they came from.
struct Pipeline {
  std::filesystem::path path;
  PipelineVariant variant = PipelineVariant::unknown;
  /// Qwen3 as `open_checkpoint` presents it, with names under `model.`.
  Checkpoint text_encoder;
  /// Q, K and V are apart and the pad tokens are vectors. The rows of Q and K, and the gains of
  /// their norms, are ordered for half-split RoPE: stored pair (2j, 2j + 1) is (j, j + head / 2).
  /// The config also has `intermediate_size`, the width of the feed-forward layers, which zeros
  /// have made a multiple of 32.
  Checkpoint transformer;
  /// A convolution is [out, taps * taps * in], with the channel varying fastest.
  Checkpoint vae;
  /// The keys of scheduler_config.json. `shift` is always there.
  Config scheduler;
  /// What `open_text_assets` takes. It need not have a chat template.
  std::filesystem::path tokenizer;
};

struct Lora {
  std::filesystem::path path;
  float strength = 1;
};

struct PipelineOptions {
  // Each is a file, a folder or another pipeline's folder. By default they come from the model's
  // folder; for a single file, from beside it or from ComfyUI's neighbouring folders.
  std::filesystem::path text_encoder;  // --text-encoder
  std::filesystem::path vae;           // --vae
  std::filesystem::path tokenizer;     // --tokenizer
  std::vector<Lora> loras;             // merged into the transformer as its rows are read
  std::optional<Type> quantize;        // for the text encoder and the transformer
};

/// Whether `path` is a diffusers folder, or a file with the transformer of one. What cannot be read
/// is not.
bool is_pipeline(const std::filesystem::path& path);

/// Reads only headers and a few vectors.
Pipeline open_pipeline(const std::filesystem::path& path, const PipelineOptions& options = {});

}  // namespace quern
