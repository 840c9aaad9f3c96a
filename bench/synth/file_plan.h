// Files are laid out first and filled afterwards, by all threads at once.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/numeric.h"
#include "synth/noise.h"

namespace quern::synth {

struct Piece {
  std::variant<std::string, Noise> content;
  int64_t bytes = 0;
  int64_t offset = 0;
};

struct FilePlan {
  std::filesystem::path path;
  std::vector<Piece> pieces;
  int64_t size = 0;

  void append(Piece piece);
  void append(std::string bytes);
  void align(int64_t multiple) { size = round_up(size, multiple); }
};

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

/// Cuts a list of sized items into `parts` runs of about equal size, none of them empty.
template <typename Item>
std::vector<std::span<const Item>> split_evenly(const std::vector<Item>& items, int parts) {
  if (parts > std::ssize(items)) {
    fail(Fault::usage, "{} tensors cannot fill {} files", items.size(), parts);
  }
  int64_t left = 0;
  for (const Item& item : items) left += item.piece.bytes;
  std::vector<std::span<const Item>> runs;
  for (auto next = items.begin(); parts > 0; --parts) {
    const auto first = next;
    const int64_t stop = left - left / parts;
    do {
      left -= next++->piece.bytes;
    } while (left > stop && items.end() - next >= parts);
    runs.emplace_back(first, next);
  }
  return runs;
}

/// The same seed gives the same bytes with any number of threads.
void write_files(const std::vector<FilePlan>& files, uint64_t seed, int threads);

}  // namespace quern::synth
