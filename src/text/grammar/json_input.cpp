#include "text/grammar/json_input.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_shape.h"

namespace quern::grammar {

// The library takes a zero byte for the end, whatever follows it, so both of these look for one.
Json parse_json(std::string_view text, std::string_view source) {
  // Each key of an ordered object is compared with all those before it.
  constexpr int kMostKeys = 20'000;
  if (const auto excess = json_excess(text)) fail(Fault::bad_input, "{}: {}", source, *excess);
  if (measure_json(text).keys > kMostKeys) {
    fail(Fault::bad_input, "{}: holds more than {} keys", source, kMostKeys);
  }
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    fail(Fault::bad_input, "{}: not valid JSON at byte {}", source, zero + 1);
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
  return text.find('\0') == std::string_view::npos && !json_excess(text) && Json::accept(text);
}

}  // namespace quern::grammar
