// The tiny Z-Image pipeline, and the other files that it could have come in.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/pipeline.h"

namespace quern::testing {

inline const std::filesystem::path kPictures = "tests/fixtures/pictures";
inline const std::filesystem::path kTinyPipeline = kPictures / "z-image";
inline const std::filesystem::path kTinyLora = kPictures / "z-image.lora.safetensors";

/// A tensor as a file stores it.
struct RawTensor {
  Type type = Type::f32;
  std::vector<int64_t> shape;
  std::string bytes;
  std::string dtype;  // for safetensors, when it is not `type`

  static RawTensor of(const std::vector<float>& values, std::vector<int64_t> shape,
                      Type type = Type::f32);
  std::vector<float> values() const;
};
using RawTensors = std::map<std::string, RawTensor>;

RawTensors read_raw(const std::filesystem::path& path);
RawTensors with_prefix(const std::string& prefix, const RawTensors& tensors);
/// One of the tiny pipeline's networks, with the names and shapes that diffusers' own converter
/// takes for those of a single file.
RawTensors single_file_tensors(const std::string& network);

/// As GGUF or safetensors, by the extension. Gives `path`.
std::filesystem::path write_raw(const std::filesystem::path& path, const RawTensors& tensors);

/// A file of the tiny transformer, with the tiny pipeline's other parts.
Pipeline open_with_tiny_parts(const std::filesystem::path& transformer,
                              PipelineOptions options = {});

/// The tensors that either lacks, or that differ in shape or by more than this relative error.
std::vector<std::string> differences(const Checkpoint& actual, const Checkpoint& expected,
                                     double tolerance = 0);

}  // namespace quern::testing
