#pragma once

#include <string>
#include <string_view>

namespace quern {

/// Appends `text` as it stands between the quotes of a JSON string. Bytes beyond ASCII pass as is.
void append_json_escaped(std::string& json, std::string_view text);
std::string json_escaped(std::string_view text);

}  // namespace quern
