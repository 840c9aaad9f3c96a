#pragma once

#include <cstdint>
#include <string_view>

namespace quern {

/// What makes JSON costly to build. Copying it recurses, so depth must be bounded beforehand.
struct JsonShape {
  int64_t depth = 0;
  int64_t keys = 0;  // in all objects together
};

/// Takes one pass and no memory. It does not check that `text` is JSON.
JsonShape measure_json(std::string_view text);

}  // namespace quern
