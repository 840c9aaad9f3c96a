#include "cli/json.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

namespace quern::cli {

std::string to_json(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string to_json(double number) {
  return std::isfinite(number) ? fmt::format("{:.9g}", number) : "null";
}

std::string to_json(const JsonObject& object) {
  return object.text();
}

}  // namespace quern::cli
