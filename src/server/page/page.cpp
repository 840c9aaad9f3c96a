#include "server/page/page.h"

#include <string>

#include "server/page/assets.h"

namespace quern {
namespace {

// The page loads only its own files, and the browser refuses to parse any string as HTML.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; media-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

std::string content_type(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return "application/octet-stream";
}

http::Response response_for(const PageAsset& asset) {
  return {.content_type = content_type(asset.name),
          .body = std::string(asset.content),
          .headers = {{"Content-Security-Policy", kPolicy},
                      {"Referrer-Policy", "no-referrer"},
                      {"Cache-Control", "no-cache"}}};
}

}  // namespace

void add_page_routes(http::Router& router) {
  for (const PageAsset& asset : page_assets()) {
    router.get(
        asset.name == "index.html" ? "/" : "/page/" + std::string(asset.name),
        [&asset](const auto& /*request*/, const auto& responder) {
          responder->send(response_for(asset));
        },
        http::RouteKind::open);
  }
}

}  // namespace quern
