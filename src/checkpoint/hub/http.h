#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/sockets.h"

namespace quern::hub {

struct HttpRequest {
  std::string url;
  std::string token;   // not sent on after a redirect to another scheme, host or port
  int64_t offset = 0;  // the first byte wanted, which a server may ignore
  /// Receives a successful answer's body, with each piece's place in the whole. May throw.
  std::function<void(int64_t offset, std::string_view bytes)> receive;
  /// Called at least once a second, even while nothing arrives. May throw.
  std::function<void()> tick;
  /// If set, it judges each address before a connection, after redirects too. No proxy is used
  /// then, since that would hide the address. It must not throw.
  std::function<bool(IpAddress)> may_connect;
};

struct HttpReply {
  int status = 0;         // 0 when no server answered
  std::string failure;    // why the transfer broke, if it did
  bool dropped = false;   // it broke after connecting, so another try may work
  bool barred = false;    // it found no address that `may_connect` allows
  std::string hub_error;  // X-Error-Code
  std::string next_page;  // from Link
  std::optional<std::chrono::seconds> retry_after;

  bool ok() const { return failure.empty() && status / 100 == 2; }
};

/// One GET, following redirects and the environment's proxy and certificate settings.
HttpReply http_get(const HttpRequest& request);

/// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);

}  // namespace quern::hub
