#include "checkpoint/file_checks.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace quern {

int64_t saturate(uint64_t size) {
  return static_cast<int64_t>(std::min<uint64_t>(size, kImpossibleSize));
}

int64_t saturating_product(const std::vector<int64_t>& factors) {
  int64_t product = 1;
  for (const int64_t factor : factors) {
    product =
        factor != 0 && product > kImpossibleSize / factor ? kImpossibleSize : product * factor;
  }
  return product;
}

std::string printable(std::string_view text) {
  constexpr size_t kLongest = 120;
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

std::string format_shape(const std::vector<int64_t>& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

void refuse_stand_in(const MappedFile& file) {
  const std::string name = file.path().string();
  std::string_view start = file.text().substr(0, 256);
  if (start.empty()) fail(Fault::bad_input, "{} is empty; download it again", name);
  if (start.starts_with("version https://git-lfs")) {
    fail(Fault::bad_input, "{} is a Git LFS pointer, not the file itself; run `git lfs pull`",
         name);
  }
  start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
  for (const std::string_view opening : {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<?xml"}) {
    if (start.starts_with(opening)) {
      fail(Fault::bad_input, "{} is a web page; download the file itself, not the page about it",
           name);
    }
  }
}

void refuse_foreign(const MappedFile& file, std::string_view expected) {
  refuse_stand_in(file);
  const std::string_view start = file.text().substr(0, 256);
  const bool zipped_pickle =
      start.starts_with("PK\3\4") && start.find(".pkl") != std::string_view::npos;
  if (zipped_pickle || start.starts_with("\x80\x02\x8a")) {
    fail(Fault::unsupported, "{} is a PyTorch pickle; use the model's safetensors or GGUF files",
         file.path().string());
  }
  fail(Fault::bad_input, "{} is not {}: its {} bytes begin with {}", file.path().string(), expected,
       file.text().size(), printable(start.substr(0, 12)));
}

void require_size(const MappedFile& file, int64_t needed) {
  if (needed >= kImpossibleSize) {
    fail(Fault::bad_input, "{} is damaged: its header gives an impossible size; download it again",
         file.path().string());
  }
  if (needed > std::ssize(file.bytes())) {
    fail(Fault::bad_input,
         "{} is cut short: it has {} bytes and needs at least {}; download it again",
         file.path().string(), file.bytes().size(), needed);
  }
}

void check_extents(const MappedFile& file, std::vector<Extent> extents) {
  std::ranges::sort(extents, {}, &Extent::begin);
  int64_t end = 0;
  for (const Extent& extent : extents) end = std::max(end, extent.begin + extent.size);
  require_size(file, end);
  std::erase_if(extents, [](const Extent& extent) { return extent.size == 0; });
  for (size_t i = 1; i < extents.size(); ++i) {
    const Extent& before = extents[i - 1];
    if (before.begin + before.size > extents[i].begin) {
      fail(Fault::bad_input, "{} is damaged: tensors {} and {} overlap; download it again",
           file.path().string(), printable(before.name), printable(extents[i].name));
    }
  }
}

std::string_view HeaderReader::take(int64_t bytes) {
  require_size(file_, position_ + bytes);
  position_ += bytes;
  return file_.text().substr(position_ - bytes, bytes);
}

int64_t HeaderReader::at_most(uint64_t count, int64_t limit, std::string_view what) const {
  if (saturate(count) > limit) {
    fail(Fault::bad_input, "{} is damaged near byte {}: {} is {}; expected at most {}",
         file_.path().string(), position_, what, count, limit);
  }
  return static_cast<int64_t>(count);
}

}  // namespace quern
