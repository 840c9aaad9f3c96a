#include "text/jinja/from_json.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/jinja/budget.h"

namespace quern::jinja {
namespace {

using Json = nlohmann::ordered_json;

Value convert(const Json& json, int depth) {
  if (depth > kMaxValueDepth) {
    fail(Fault::bad_input, "JSON for a template is nested more than {} levels deep",
         kMaxValueDepth);
  }
  if (json.is_array()) {
    List items;
    for (const Json& item : json) push(items, convert(item, depth + 1));
    return items;
  }
  if (json.is_object()) {
    Dict entries;
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
      entries.emplace_back(Text(key, false), convert(value, depth + 1));
    }
    return entries;
  }
  if (json.is_string()) return Text(json.get_ref<const std::string&>(), false);
  if (json.is_boolean()) return json.get<bool>();
  if (!json.is_number()) return None{};
  const bool too_large =
      json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
  if (json.is_number_float() || too_large) return json.get<double>();
  return json.get<int64_t>();
}

}  // namespace

Value from_json(const Json& json) {
  return convert(json, 0);
}

}  // namespace quern::jinja
