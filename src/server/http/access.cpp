#include "server/http/access.h"

#include <fmt/format.h>

#include <algorithm>

#include "server/http/error.h"

namespace quern::http {
namespace {

constexpr int kUnauthorized = 401;
constexpr int kForbidden = 403;

bool is_listed(const std::vector<std::string>& list, std::string_view name) {
  return std::ranges::any_of(list, [&](const std::string& entry) {
    return entry == "*" || equal_ignoring_case(entry, name);
  });
}

std::string_view without_port(std::string_view host) {
  const size_t colon = host.rfind(':');
  return colon == std::string_view::npos || host.ends_with(']') ? host : host.substr(0, colon);
}

// No name that DNS resolves looks like this.
bool is_address(std::string_view name) {
  return name.starts_with('[') || name.find_first_not_of("0123456789.") == std::string_view::npos;
}

bool is_loopback(std::string_view name) {
  return equal_ignoring_case(name, "localhost") || name == "[::1]" ||
         (name.starts_with("127.") && is_address(name));
}

// Its time depends on the length of `given` alone.
bool is_key(std::string_view given, std::string_view key) {
  volatile size_t difference = given.size() ^ key.size();
  for (size_t at = 0; at < given.size(); ++at) {
    difference = difference | static_cast<unsigned char>(given[at] ^ key[at % key.size()]);
  }
  return difference == 0;
}

std::string_view bearer_token(const Request& request) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view value = request.header("authorization").value_or("");
  if (!equal_ignoring_case(value.substr(0, kScheme.size()), kScheme)) return {};
  return trimmed(value.substr(kScheme.size()));
}

}  // namespace

void Access::check_host(const Request& request) const {
  const std::string_view name = without_port(request.header("host").value_or("localhost"));
  if (is_loopback(name) || (any_address && is_address(name)) || is_listed(hosts, name)) return;
  throw HttpError(kForbidden, fmt::format("the Host \"{}\" is not this server's: start it with "
                                          "--allow-host to use that name",
                                          name));
}

std::vector<Header> Access::check_origin(const Request& request) const {
  const auto origin = request.header("origin");
  if (!origin) return {};
  if (is_listed(origins, *origin)) {
    return {{"Access-Control-Allow-Origin", std::string(*origin)},
            {"Access-Control-Expose-Headers", "x-request-id, x-should-retry, Retry-After"},
            {"Vary", "Origin"}};
  }
  const std::string host(request.header("host").value_or(""));
  if (equal_ignoring_case(*origin, "http://" + host) ||
      equal_ignoring_case(*origin, "https://" + host)) {
    return {};
  }
  throw HttpError(kForbidden, fmt::format("pages from the Origin \"{}\" may not call this server: "
                                          "start it with --allow-origin to let them",
                                          *origin));
}

void Access::check_key(const Request& request) const {
  if (api_key.empty() || is_key(bearer_token(request), api_key) ||
      is_key(request.header("x-api-key").value_or(""), api_key)) {
    return;
  }
  throw HttpError(kUnauthorized,
                  "the API key is missing or wrong: send it as \"Authorization: Bearer KEY\" or "
                  "\"x-api-key: KEY\"");
}

}  // namespace quern::http
