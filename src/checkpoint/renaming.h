#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace quern {

/// Turns a format's tensor names into Hugging Face's, by replacing their beginnings.
struct Renaming {
  using Rules = std::vector<std::pair<std::string_view, std::string_view>>;

  std::string_view layer_prefix;  // comes before a layer's number
  Rules model;
  Rules layer;  // for what follows the number

  /// A name that no rule covers stays as it is.
  std::string apply(std::string_view name) const;
};

extern const Renaming kGgufNames;
/// gpt-oss's `original/` folder, where Q, K and V are fused, and so are gate and up.
extern const Renaming kOriginalNames;

}  // namespace quern
