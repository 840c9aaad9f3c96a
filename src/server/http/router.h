// The table of routes.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/message.h"
#include "server/http/responder.h"

namespace quern::http {

/// May return before it has answered, and keep the responder; the request lasts only for the call.
/// What it throws is sent as an error, in the client's dialect.
using Handler = std::function<void(const Request&, const std::shared_ptr<Responder>&)>;

enum class RouteKind : uint8_t {
  work,    // runs on a worker thread, where it may parse, tokenize and decode, but should not wait
  status,  // answers at once, on the network's thread, even while the server drains
  open,    // the same, and needs no API key
};

struct Route {
  std::string method;
  std::string path;  // a final "*" stands for one or more characters, slashes included
  Handler handler;
  RouteKind kind = RouteKind::work;
};

class Router {
 public:
  void get(std::string path, Handler handler, RouteKind kind = RouteKind::work);
  void post(std::string path, Handler handler);

  /// The first route that fits, or null. Sets the request's `tail`.
  const Route* find(Request& request) const;
  /// Those that a path allows, as in "GET, HEAD"; empty for an unknown path.
  std::string methods_of(std::string_view path) const;

 private:
  std::vector<Route> routes_;
};

}  // namespace quern::http
