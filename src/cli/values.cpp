#include "cli/values.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "base/error.h"

namespace quern::cli {
namespace {

template <typename Number>
std::optional<Number> read_number(std::string_view text) {
  Number number{};
  const char* end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \n") + 1);
}

std::optional<double> bytes_in_unit(std::string unit) {
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::tolower(c); });
  if (unit.empty() || unit == "b") return 1;
  const size_t place = std::string_view("kmgt").find(unit[0]);
  if (place == std::string_view::npos) return {};
  const std::string rest = unit.substr(1);
  if (rest.empty() || rest == "b") return std::pow(1000, place + 1);
  if (rest == "i" || rest == "ib") return std::pow(1024, place + 1);
  return {};
}

}  // namespace

int FlagValue::count(int least, int most) const {
  const auto number = read_number<int>(text);
  if (!number || *number < least || *number > most) {
    refuse(fmt::format("a whole number from {} to {}", least, most));
  }
  return *number;
}

std::vector<int> FlagValue::counts(int least, int most) const {
  std::vector<int> numbers;
  for (size_t first = 0; first <= text.size();) {
    const size_t comma = std::min(text.find(',', first), text.size());
    numbers.push_back(
        FlagValue{flag, trimmed(text.substr(first, comma - first))}.count(least, most));
    first = comma + 1;
  }
  return numbers;
}

uint64_t FlagValue::seed() const {
  const auto number = read_number<uint64_t>(text);
  if (!number) refuse("a whole number from 0 to 2^64 - 1");
  return *number;
}

float FlagValue::number() const {
  const auto number = read_number<float>(text);
  if (!number || !std::isfinite(*number)) refuse("a number");
  return *number;
}

int64_t FlagValue::bytes() const {
  constexpr double kMost = 1e18;
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const double size = read_number<double>(text.substr(0, digits)).value_or(0) *
                      bytes_in_unit(std::string(trimmed(text.substr(digits)))).value_or(0);
  if (size < 1 || size > kMost) refuse("a size such as 12GB, 1.5GiB or 800M");
  return static_cast<int64_t>(size);
}

PictureSize FlagValue::size() const {
  const size_t cross = text.find_first_of("xX");
  const auto width = read_number<int>(text.substr(0, cross));
  const auto height = cross == text.npos ? width : read_number<int>(text.substr(cross + 1));
  if (!width || !height) refuse("a width and a height, such as 1024x768");
  return {*width, *height};
}

Lora FlagValue::lora() const {
  const size_t colon = text.rfind(':');
  const auto strength = read_number<float>(colon == text.npos ? "" : text.substr(colon + 1));
  if (!strength) return {text};
  if (!std::isfinite(*strength)) refuse("a file, and after a colon a number");
  return {text.substr(0, colon), *strength};
}

int FlagValue::choice(const std::vector<std::string_view>& names) const {
  const auto found = std::ranges::find(names, text);
  if (found == names.end()) refuse(fmt::format("one of {}", fmt::join(names, ", ")));
  return static_cast<int>(found - names.begin());
}

void FlagValue::refuse(std::string_view expected) const {
  fail(Fault::usage, "{} got '{}': expected {}", flag, text, expected);
}

}  // namespace quern::cli
