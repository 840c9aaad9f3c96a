// What tests/oracle/media_pictures.py and media_clips.py recorded.
#pragma once

#include <gmock/gmock.h>

#include <cstring>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "media/sound.h"
#include "support/decoded_sound.h"
#include "support/errors.h"
#include "support/files.h"

namespace quern::testing {

using nlohmann::json;
using ::testing::AllOf;
using ::testing::HasSubstr;

inline const std::filesystem::path kPictures = "tests/fixtures/media/pictures";
inline const std::filesystem::path kClips = "tests/fixtures/media/clips";

inline json expected_in(const std::filesystem::path& folder, const char* key) {
  return json::parse(read_file(folder / "expected.json")).at(key);
}

inline MediaSource upload(std::string bytes) {
  return {"upload", std::move(bytes)};
}

inline auto near_recorded(const std::string& name, float tolerance) {
  const std::string bytes = read_file(kClips / (name + ".f32"));
  std::vector<float> values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return ::testing::Pointwise(::testing::FloatNear(tolerance), values);
}

}  // namespace quern::testing
