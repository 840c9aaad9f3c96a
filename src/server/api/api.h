// The routes that clients of OpenAI's and Anthropic's APIs call. They only translate: a request
// into a job of the service, and the job's updates into a reply.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include "server/http/router.h"

namespace quern {
class Service;
}

namespace quern::api {

/// Where media may be fetched from, over HTTP and HTTPS.
enum class UrlReach : uint8_t { nowhere, public_hosts, anywhere };

struct Options {
  UrlReach urls = UrlReach::nowhere;
  std::vector<std::filesystem::path> allow_files;  // folders that file: URLs may point into
  /// For all that one request has fetched or read.
  int64_t fetch_bytes = int64_t{64} << 20;
  std::chrono::milliseconds fetch_time = std::chrono::seconds(10);
  /// Of the conversations that are kept for `previous_response_id`.
  int64_t stored_bytes = int64_t{64} << 20;
  /// Hears a line for the log, on any thread.
  std::function<void(std::string_view)> note;
};

/// `service` must outlive the router.
void add_api_routes(http::Router& router, Service& service, Options options);

}  // namespace quern::api
