#include "checkpoint/samples.h"

#include <cmath>

namespace quern::testing {
namespace {

std::string counted(const std::string& text) {
  return bytes_of<uint64_t>(text.size()) + text;
}

}  // namespace

std::filesystem::path copy_fixture(const TemporaryFolder& folder, const std::string& name) {
  std::filesystem::copy(kModels / name, folder.path() / name,
                        std::filesystem::copy_options::recursive);
  return folder.path() / name;
}

double distance(const Weight& actual, const Weight& expected) {
  const std::vector<float> left = unpack(actual);
  const std::vector<float> right = unpack(expected);
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < right.size(); ++i) {
    difference += std::pow(left[i] - right[i], 2);
    size += std::pow(right[i], 2);
  }
  return std::sqrt(difference / size);
}

std::string safetensors_file(const std::string& header, const std::string& data) {
  return counted(header) + data;
}

GgufSample GgufSample::llama() {
  return GgufSample()
      .text("general.architecture", "llama")
      .number("llama.block_count", 1)
      .number("llama.context_length", 64)
      .number("llama.embedding_length", 32)
      .number("llama.feed_forward_length", 32)
      .number("llama.attention.head_count", 2)
      .real("llama.attention.layer_norm_rms_epsilon", 1e-5F)
      .tensor("token_embd.weight", {32, 4}, 0, 0);
}

GgufSample& GgufSample::number(const std::string& key, uint32_t value) {
  return raw(key, 4, bytes_of(value));
}

GgufSample& GgufSample::real(const std::string& key, float value) {
  return raw(key, 6, bytes_of(value));
}

GgufSample& GgufSample::text(const std::string& key, const std::string& value) {
  return raw(key, 8, counted(value));
}

GgufSample& GgufSample::texts(const std::string& key, const std::vector<std::string>& values) {
  std::string array = bytes_of<uint32_t>(8) + bytes_of<uint64_t>(values.size());
  for (const std::string& value : values) array += counted(value);
  return raw(key, 9, array);
}

GgufSample& GgufSample::raw(const std::string& key, uint32_t type, const std::string& bytes) {
  keys_[key] = bytes_of(type) + bytes;
  return *this;
}

GgufSample& GgufSample::tensor(const std::string& name, const std::vector<uint64_t>& extents,
                               uint32_t type, uint64_t offset) {
  std::string entry = counted(name) + bytes_of(static_cast<uint32_t>(extents.size()));
  for (const uint64_t extent : extents) entry += bytes_of(extent);
  tensors_.push_back(entry + bytes_of(type) + bytes_of(offset));
  return *this;
}

std::string GgufSample::bytes() const {
  std::string file = "GGUF" + bytes_of<uint32_t>(3) + bytes_of<uint64_t>(tensors_.size()) +
                     bytes_of<uint64_t>(keys_.size());
  for (const auto& [key, value] : keys_) file += counted(key) + value;
  for (const std::string& entry : tensors_) file += entry;
  file.resize(round_up<size_t>(file.size(), 32) + 4096);
  return file;
}

}  // namespace quern::testing
