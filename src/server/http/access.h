// Who may use the server.
#pragma once

#include <string>
#include <vector>

#include "server/http/message.h"

namespace quern::http {

/// In either list, "*" allows everything.
struct Access {
  std::string api_key;               // if empty, none is needed
  std::vector<std::string> hosts;    // names that a Host header may hold, beside the loopback ones
  std::vector<std::string> origins;  // of pages that may call the server, beside its own
  bool any_address = false;          // a Host header may hold any IP address

  /// Refuses a page that has pointed a name of its own at this machine.
  void check_host(const Request& request) const;
  /// Refuses a foreign page, and gives the headers that let an allowed one read the reply.
  std::vector<Header> check_origin(const Request& request) const;
  void check_key(const Request& request) const;
};

}  // namespace quern::http
