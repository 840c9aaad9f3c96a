#include "backends/vulkan/contents.h"

#include <array>
#include <utility>

namespace quern::vulkan {
namespace {

// Compiled for each type, so that the readers' switches fold away.
template <Type kType>
[[gnu::flatten]] void read_contents_of(const Encoding& stored, int group, const Row& row, int first,
                                       int width, Contents& __restrict contents) {
  Encoding encoding = stored;
  encoding.type = kType;
  for (int column = 0; column < width; column += kRun) {
    read_codes(encoding, row, (first + column) / kRun, contents.codes + column);
  }
  for (int index = 0; index * group < width; ++index) {
    contents.groups[index] = read_scale(encoding, row, first + index * group);
  }
}

// By Type, of which `affine` is the last.
constexpr auto kReaders = []<size_t... kTypes>(std::index_sequence<kTypes...>) {
  return std::array{read_contents_of<static_cast<Type>(kTypes)>...};
}(std::make_index_sequence<static_cast<size_t>(Type::affine) + 1>());

}  // namespace

void read_contents(const Encoding& encoding, int group, const Row& row, int first, int width,
                   Contents& contents) {
  kReaders[static_cast<size_t>(encoding.type)](encoding, group, row, first, width, contents);
}

}  // namespace quern::vulkan
