// Small hand-made files, well formed or not.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/weight.h"
#include "support/files.h"
#include "synth/file_plan.h"

namespace quern::testing {

using synth::bytes_of;

inline const std::filesystem::path kModels = "tests/fixtures/models";

/// Copies a fixture, a file or a folder, into `folder` under its own name.
std::filesystem::path copy_fixture(const TemporaryFolder& folder, const std::string& name);

/// |actual - expected| / |expected|.
double distance(const Weight& actual, const Weight& expected);

std::string safetensors_file(const std::string& header, const std::string& data);

class GgufSample {
 public:
  /// The keys of a Llama that has an embedding and nothing else.
  static GgufSample llama();

  /// Each replaces an earlier value of its key.
  GgufSample& number(const std::string& key, uint32_t value);
  GgufSample& real(const std::string& key, float value);
  GgufSample& text(const std::string& key, const std::string& value);
  GgufSample& texts(const std::string& key, const std::vector<std::string>& values);
  GgufSample& raw(const std::string& key, uint32_t type, const std::string& bytes);

  /// `extents` are in the file's order, innermost first.
  GgufSample& tensor(const std::string& name, const std::vector<uint64_t>& extents, uint32_t type,
                     uint64_t offset);

  /// The header, and then 4096 zeros.
  std::string bytes() const;

 private:
  std::map<std::string, std::string> keys_;
  std::vector<std::string> tensors_;
};

}  // namespace quern::testing
