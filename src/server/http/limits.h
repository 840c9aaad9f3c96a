// What one client, and all together, may ask of the transport.
#pragma once

#include <chrono>
#include <cstdint>

namespace quern::http {

struct Limits {
  using Duration = std::chrono::milliseconds;

  int64_t head_bytes = 32'000;  // the request line and the headers
  int64_t body_bytes = 64'000'000;
  int64_t bodies_held = 16;           // bodies that await a handler, in multiples of `body_bytes`
  int64_t unsent_bytes = 32'000'000;  // how far the reader of a stream may fall behind
  int connections = 512;

  Duration idle = std::chrono::seconds(75);  // between requests
  /// For a request to arrive, beside what its body earns at `slowest_upload`; and for a reader to
  /// take any more of a reply.
  Duration patience = std::chrono::seconds(30);
  int64_t slowest_upload = 16'000;                // bytes a second
  Duration keep_alive = std::chrono::seconds(5);  // a stream's longest silence
  Duration drain = std::chrono::seconds(30);      // for answers to end, once the server stops
};

}  // namespace quern::http
