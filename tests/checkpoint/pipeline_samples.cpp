#include "checkpoint/pipeline_samples.h"

#include <fstream>
#include <utility>

#include "base/row_writer.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/samples.h"
#include "synth/gguf_file.h"
#include "synth/safetensors_file.h"

namespace quern::testing {

namespace fs = std::filesystem;

RawTensor RawTensor::of(const std::vector<float>& values, std::vector<int64_t> shape, Type type) {
  std::string bytes(row_size({.type = type}, std::ssize(values)).codes, 0);
  write_row(type, values, reinterpret_cast<uint8_t*>(bytes.data()));
  return {type, std::move(shape), bytes};
}

std::vector<float> RawTensor::values() const {
  const Row start{reinterpret_cast<const uint8_t*>(bytes.data())};
  return unpack(dense_weight("", {.type = type}, 1, 1, saturating_product(shape), start, nullptr));
}

RawTensors read_raw(const fs::path& path) {
  RawTensors tensors;
  for (const auto& [name, stored] : read_safetensors(path)) {
    if (stored.dtype != "BF16" && stored.dtype != "F32") continue;
    const Type type = synth::safetensors::float_type(stored.dtype);
    const int64_t size = saturating_product(stored.shape) * block_bytes(type);
    tensors[name] = {type, stored.shape, std::string(stored.data, stored.data + size)};
  }
  return tensors;
}

RawTensors with_prefix(const std::string& prefix, const RawTensors& tensors) {
  RawTensors renamed;
  for (const auto& [name, tensor] : tensors) renamed[prefix + name] = tensor;
  return renamed;
}

RawTensors single_file_tensors(const std::string& network) {
  RawTensors tensors = read_raw(kTinyPipeline / network);
  if (network == "text_encoder") return with_prefix("model.", tensors);
  std::ifstream names(kPictures / "z-image.names");
  for (std::string ours, theirs; names >> ours >> theirs;) {
    const auto node = tensors.extract(ours);
    if (node.empty()) continue;
    RawTensor& tensor = node.mapped();
    if (theirs.find("attn_1") != std::string::npos && tensor.shape.size() == 2) {
      tensor.shape.resize(4, 1);
    }
    if (const auto [fused, added] = tensors.try_emplace(theirs, tensor); !added) {
      fused->second.shape[0] += tensor.shape[0];
      fused->second.bytes += tensor.bytes;
    }
  }
  return tensors;
}

fs::path write_raw(const fs::path& path, const RawTensors& tensors) {
  std::vector<synth::gguf::Item> gguf;
  std::vector<synth::safetensors::Item> safetensors;
  for (const auto& [name, tensor] : tensors) {
    const synth::Piece piece{tensor.bytes, std::ssize(tensor.bytes)};
    const std::string dtype =
        tensor.dtype.empty() ? to_string({.type = tensor.type}) : tensor.dtype;
    gguf.push_back({name, tensor.shape, tensor.type, piece});
    safetensors.push_back({name, dtype, tensor.shape, piece});
  }
  synth::write_files({path.extension() == ".gguf" ? synth::gguf::plan_part(path, {}, gguf)
                                                  : plan_shard(path, safetensors)},
                     0, 1);
  return path;
}

Pipeline open_with_tiny_parts(const fs::path& transformer, PipelineOptions options) {
  for (fs::path* part : {&options.text_encoder, &options.vae, &options.tokenizer}) {
    if (part->empty()) *part = kTinyPipeline;
  }
  return open_pipeline(transformer, options);
}

std::vector<std::string> differences(const Checkpoint& actual, const Checkpoint& expected,
                                     double tolerance) {
  std::vector<std::string> names;
  for (const auto& [name, weight] : actual.tensors) {
    if (!expected.has(name)) names.push_back(name);
  }
  for (const auto& [name, weight] : expected.tensors) {
    const auto twin = actual.tensors.find(name);
    const bool alike = twin != actual.tensors.end() && twin->second.matrices == weight.matrices &&
                       twin->second.rows == weight.rows && twin->second.columns == weight.columns &&
                       distance(twin->second, weight) <= tolerance;
    if (!alike) names.push_back(name);
  }
  return names;
}

}  // namespace quern::testing
