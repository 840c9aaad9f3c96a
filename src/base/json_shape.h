#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace quern {

/// What makes JSON costly to build. Copying it recurses, so depth must be bounded beforehand.
struct JsonShape {
  int64_t depth = 0;
  int64_t keys = 0;    // in all objects together
  int64_t values = 0;  // an empty list or object counts twice
  /// The library takes a zero byte for the end, and would drop whatever follows it.
  bool has_zero_byte = false;
};

/// Takes one pass and no memory. It does not check that `text` is JSON.
JsonShape measure_json(std::string_view text);

/// It leaves a template room to recurse through a value.
constexpr int kDeepestJson = 64;
constexpr int kMostJsonValues = 1'000'000;

/// Why a text must not be built into values, to follow its name: "nests deeper than 64 levels".
std::optional<std::string> json_excess(const JsonShape& shape);

}  // namespace quern
