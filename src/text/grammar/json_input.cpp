#include "text/grammar/json_input.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_shape.h"

namespace quern::grammar {

Json parse_json(std::string_view text, std::string_view source) {
  // Each key of an ordered object is compared with all those before it.
  constexpr int kMostKeys = 20'000;
  const JsonShape shape = measure_json(text);
  if (const auto excess = json_excess(shape)) fail(Fault::bad_input, "{}: {}", source, *excess);
  if (shape.keys > kMostKeys) {
    fail(Fault::bad_input, "{}: holds more than {} keys", source, kMostKeys);
  }
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    fail(Fault::bad_input, "{}: not valid JSON at byte {}", source, error.byte);
  } catch (const Json::out_of_range&) {
    fail(Fault::bad_input, "{}: a number is too large", source);
  }
}

bool is_json(std::string_view text) {
  return !json_excess(measure_json(text)) && Json::accept(text);
}

}  // namespace quern::grammar
