// What every parser needs in order to distrust its file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "base/numeric.h"

namespace quern {

constexpr int kLargestDimension = 1 << 30;
/// In bytes of JSON. It is also the most that the safetensors format allows a header.
constexpr int64_t kLargestConfig = 100'000'000;
/// Sizes saturate here: beyond any file, yet a few of them can be added without overflow.
constexpr int64_t kImpossibleSize = int64_t{1} << 60;

int64_t saturate(uint64_t size);

/// Of factors that are not negative.
int64_t saturating_product(const std::vector<int64_t>& factors);

/// Text from a file, quoted, and made short and safe enough for a one-line message.
std::string printable(std::string_view text);

/// "[32, 2880]"
std::string format_shape(const std::vector<int64_t>& shape);

/// Fails on what failed downloads leave behind: an empty file, a Git LFS pointer or a web page.
void refuse_stand_in(const MappedFile& file);

/// Fails, saying what the file is instead of `expected` where that can be told.
[[noreturn]] void refuse_foreign(const MappedFile& file, std::string_view expected);

/// Fails when the file is shorter than its header promises.
void require_size(const MappedFile& file, int64_t needed);

/// A tensor's place in its file, in bytes.
struct Extent {
  std::string_view name;
  int64_t begin = 0;
  int64_t size = 0;
};

/// Fails unless the tensors lie within the file and apart from each other.
void check_extents(const MappedFile& file, std::vector<Extent> extents);

/// Reads a binary header from front to back, never past the end of the file.
class HeaderReader {
 public:
  explicit HeaderReader(const MappedFile& file, int64_t position = 0)
      : file_(file), position_(position) {}

  std::string_view take(int64_t bytes);
  template <typename T>
  T read() {
    return read_as<T>(take(sizeof(T)).data());
  }
  int64_t position() const { return position_; }
  /// Fails on a count so large that only damage can explain it.
  int64_t at_most(uint64_t count, int64_t limit, std::string_view what) const;

 private:
  const MappedFile& file_;
  int64_t position_;
};

}  // namespace quern
