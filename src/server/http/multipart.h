// Forms with uploads.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/http/message.h"

namespace quern::http {

struct FormPart {
  std::string name;
  std::string filename;      // empty for a plain field
  std::string_view content;  // within the request's body
};

/// The parts of a multipart/form-data body, in order. Any other body is a 400.
std::vector<FormPart> parse_form(const Request& request);

}  // namespace quern::http
