// The model.bin of gpt-oss's Metal reference: a header, a vocabulary, and tensors in a fixed order.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "base/text_assets.h"
#include "base/weight.h"

namespace quern {

using Uuid = std::array<uint8_t, 16>;

/// From 32 hexadecimal digits.
constexpr Uuid make_uuid(std::string_view digits) {
  Uuid uuid{};
  for (size_t i = 0; i < digits.size(); ++i) {
    const int digit = digits[i] <= '9' ? digits[i] - '0' : digits[i] - 'a' + 10;
    uuid[i / 2] = static_cast<uint8_t>(uuid[i / 2] << 4 | digit);
  }
  return uuid;
}

/// The start of the file, byte for byte.
struct MetalHeader {
  std::array<char, 16> magic{"GPT-OSS v1.0"};
  Uuid model = make_uuid("df52dc8617894ed0a29566f10508145b");
  uint32_t context = 0;
  uint32_t layers = 0;
  uint32_t experts = 0;
  uint32_t active_experts = 0;
  uint32_t hidden = 0;
  uint32_t expert_width = 0;
  float swiglu_limit = 0;
  uint32_t head = 0;
  uint32_t heads = 0;
  uint32_t kv_heads = 0;
  uint32_t window = 0;
  float rope_base = 0;
  float inverse_factor = 0;
  float ramp_offset = 0;  // YaRN's ramp at pair i is ramp_offset + i * ramp_slope
  float ramp_slope = 0;
  float attention_factor = 0;
  float norm_epsilon = 0;
  Uuid layout = make_uuid("229177a857754268bfd8d588b351c56d");
  Uuid tokenizer = make_uuid("7401aded2a9540cbb7829ccebaafe72b");
  uint32_t special_tokens = 0;
  uint32_t text_tokens = 0;
  uint32_t pattern_bytes = 0;  // with the final NUL
  uint32_t token_bytes = 0;
};
static_assert(sizeof(MetalHeader) == 148);

constexpr int64_t kMetalItemAlignment = 16;
constexpr int64_t kMetalSectionAlignment = 16384;
constexpr int kMetalExponentExcess = 14;

class MetalFile {
 public:
  explicit MetalFile(const std::filesystem::path& path);

  const MetalHeader& header() const { return header_; }
  int64_t vocabulary_size() const { return int64_t{header_.text_tokens} + header_.special_tokens; }
  RankedVocabulary vocabulary() const;
  /// Under the names of the `original/` folder. Q and K are as stored: paired and scaled.
  std::vector<Weight> weights() const;

 private:
  std::shared_ptr<const MappedFile> file_;
  MetalHeader header_;
};

bool is_metal(const MappedFile& file);

}  // namespace quern
