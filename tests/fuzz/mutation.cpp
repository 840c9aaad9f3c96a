#include "fuzz/mutation.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "base/json_shape.h"
#include "fuzz/targets.h"

namespace quern::testing {
namespace {

using Json = nlohmann::ordered_json;

const Json kAwkward = Json::parse(R"([null, true, false, 0, 1, 2, 3, -1, 31, 32, 33, 64, 0.5, -0.0,
  1e-320, 1e308, -1e308, 65536, 1073741824, 2147483647, 2147483648, -2147483649,
  9223372036854775807, -9223372036854775808, 18446744073709551615, "", " ", "\u0000", "\n", "é😀",
  "..", "#", [], [[]], [null], [0], [""], {}, {"": {}}])");

struct Place {
  Json* value;
  Json* parent;
  std::string key;  // in a parent that is an object
};

void list_places(const Place& place, std::vector<Place>& places) {
  places.push_back(place);
  if (!place.value->is_structured()) return;
  // A vocabulary must not drown the settings around it.
  constexpr int kMostScalars = 40;
  for (int seen = 0; const auto& item : place.value->items()) {
    if (item.value().is_structured() || seen++ < kMostScalars) {
      list_places({&item.value(), place.value, item.key()}, places);
    }
  }
}

Place any_place(Json& root, std::mt19937& random) {
  std::vector<Place> places;
  list_places({&root}, places);
  return places[random() % places.size()];
}

std::string mutate_bytes(std::string bytes, std::string_view donor, std::mt19937& random) {
  const size_t at = random() % (bytes.size() + 1);
  const size_t length = 1 + random() % 16;
  switch (random() % 5) {
    case 0: return bytes.erase(at, length);
    case 1: return bytes.insert(at, donor.substr(random() % (donor.size() + 1), length));
    case 2: return bytes.replace(at, 4, 4, random() % 2 == 0 ? '\0' : '\xFF');
    default: return bytes.replace(at, 1, 1, static_cast<char>(bytes[at] ^ 1 << random() % 8));
  }
}

void mutate_value(Json& root, Json donor, std::mt19937& random) {
  const Place place = any_place(root, random);
  const Place given = any_place(donor, random);
  Json& value = *place.value;
  const uint32_t choice = random() % 6;
  if (choice == 0 && place.parent != nullptr && place.parent->is_object()) {
    place.parent->erase(place.key);
  } else if (choice <= 1 && value.is_array() && !value.empty()) {
    value.erase(random() % value.size());
  } else if (choice <= 3 && value.is_object()) {
    value[given.key] = *given.value;
  } else if (choice <= 3 && value.is_array()) {
    value.push_back(value.empty() || choice == 2 ? *given.value : Json(value.back()));
  } else if (choice <= 2 && value.is_number_unsigned()) {
    const auto number = value.get<uint64_t>();
    value = std::array{number + 1, number - 1, number * 2, number / 2}[random() % 4];
  } else if (choice <= 2 && value.is_string()) {
    value = mutate_bytes(value, given.value->dump(), random);
  } else {
    value = choice == 4 ? *given.value : kAwkward[random() % kAwkward.size()];
  }
}

std::optional<Json> structure_of(std::string_view text) {
  if (json_excess(measure_json(text))) return std::nullopt;
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_structured()) return std::nullopt;
  return std::make_optional<Json>(std::move(json));
}

std::string_view any_part(std::string_view input, std::mt19937& random) {
  std::vector<std::string_view> parts{take_part(input)};
  while (!input.empty()) parts.push_back(take_part(input));
  return parts[random() % parts.size()];
}

}  // namespace

std::string mutate(std::string input, std::string_view donor, std::mt19937& random) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    const std::string_view part = any_part(input, random);
    std::optional<Json> json = structure_of(part);
    if (!json) continue;
    mutate_value(*json, structure_of(any_part(donor, random)).value_or(*json), random);
    return input.replace(part.data() - input.data(), part.size(),
                         json->dump(-1, ' ', false, Json::error_handler_t::ignore));
  }
  return mutate_bytes(std::move(input), donor, random);
}

}  // namespace quern::testing
