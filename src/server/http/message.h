// Whole requests and replies, as plain data.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quern::http {

struct Header {
  std::string name;
  std::string value;
};

struct Request {
  std::string id;      // sent back as x-request-id
  std::string method;  // HEAD reaches a handler as GET
  std::string path;    // decoded, and without the query
  std::string tail;    // what the "*" of the route's path stands for
  std::vector<Header> headers;
  std::string body;

  /// The first of that name, in any case.
  std::optional<std::string_view> header(std::string_view name) const;
};

struct Response {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  std::vector<Header> headers;
};

/// Of ASCII letters.
bool equal_ignoring_case(std::string_view a, std::string_view b);
/// Without the spaces and tabs at either end.
std::string_view trimmed(std::string_view text);
/// The path of a request's target, with its %XX escapes decoded.
std::string path_of(std::string_view target);

}  // namespace quern::http
