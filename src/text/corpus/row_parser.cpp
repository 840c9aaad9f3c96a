#include "text/corpus/row_parser.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>

#include "text/tokenizer/utf8.h"

namespace quern::corpus {
namespace {

std::string folded(std::string_view name) {
  std::string bare(trimmed(name));
  // Folding a run of combining marks takes quadratic time.
  constexpr size_t kLongestFolded = 1024;
  if (bare.size() > kLongestFolded) return bare;
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> text(
      utf8proc_NFKC_Casefold(reinterpret_cast<const utf8proc_uint8_t*>(bare.c_str())), std::free);
  return text ? reinterpret_cast<const char*>(text.get()) : bare;
}

}  // namespace

std::optional<size_t> find_column(std::span<const std::string> names, std::string_view wanted,
                                  const LineReader& lines) {
  const bool exact = std::ranges::find(names, wanted) != names.end();
  std::optional<size_t> found;
  for (size_t index = 0; index < names.size(); ++index) {
    if (exact ? names[index] != wanted : folded(names[index]) != folded(wanted)) continue;
    if (found) {
      lines.refuse(lines.number(),
                   fmt::format("has the name {} twice; rename one", tokenizer::excerpt(wanted)));
    }
    found = index;
  }
  return found;
}

std::string list_of(std::span<const std::string> names) {
  constexpr size_t kMost = 12;
  std::string list;
  for (const std::string& name : names.first(std::min(names.size(), kMost))) {
    list += (list.empty() ? "" : ", ") + tokenizer::excerpt(name);
  }
  if (names.size() > kMost) list += fmt::format(" and {} more", names.size() - kMost);
  return names.empty() ? "none" : list;
}

}  // namespace quern::corpus
