// Readers of the values that flags take. Each fails with a usage error that names the flag.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "checkpoint/pipeline.h"
#include "media/picture.h"

namespace quern::cli {

struct FlagValue {
  std::string_view flag;
  std::string_view text;

  /// A decimal whole number from `least` to `most`.
  int count(int least, int most = 1 << 30) const;
  /// Counts between commas.
  std::vector<int> counts(int least, int most = 1 << 30) const;
  uint64_t seed() const;
  float number() const;
  /// "10G" and "10GB" are decimal, "10GiB" is binary, and a bare number is bytes.
  int64_t bytes() const;
  /// "1024x768", or "1024" for a square.
  PictureSize size() const;
  /// "FILE", or "FILE:STRENGTH".
  Lora lora() const;
  /// The place of the text among `names`.
  int choice(const std::vector<std::string_view>& names) const;

  [[noreturn]] void refuse(std::string_view expected) const;
};

}  // namespace quern::cli
