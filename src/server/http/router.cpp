#include "server/http/router.h"

#include <utility>

namespace quern::http {
namespace {

bool fits(std::string_view pattern, std::string_view path) {
  if (!pattern.ends_with('*')) return path == pattern;
  pattern.remove_suffix(1);
  return path.size() > pattern.size() && path.starts_with(pattern);
}

}  // namespace

void Router::get(std::string path, Handler handler, RouteKind kind) {
  routes_.push_back({"GET", std::move(path), std::move(handler), kind});
}

void Router::post(std::string path, Handler handler) {
  routes_.push_back({"POST", std::move(path), std::move(handler)});
}

const Route* Router::find(Request& request) const {
  for (const Route& route : routes_) {
    if (route.method != request.method || !fits(route.path, request.path)) continue;
    if (route.path.ends_with('*')) request.tail = request.path.substr(route.path.size() - 1);
    return &route;
  }
  return nullptr;
}

std::string Router::methods_of(std::string_view path) const {
  std::string methods;
  for (const Route& route : routes_) {
    if (!fits(route.path, path)) continue;
    if (!methods.empty()) methods += ", ";
    methods += route.method == "GET" ? "GET, HEAD" : route.method;
  }
  return methods;
}

}  // namespace quern::http
