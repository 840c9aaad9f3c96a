#pragma once

#include <span>
#include <string_view>

namespace quern {

struct PageAsset {
  std::string_view name;
  std::string_view content;
};

/// The files of the folder `assets`, which embed.cmake builds into the program.
std::span<const PageAsset> page_assets();

}  // namespace quern
