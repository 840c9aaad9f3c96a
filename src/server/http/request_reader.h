// Bytes to requests, by Boost.Beast's parser.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/limits.h"
#include "server/http/message.h"

namespace quern::http {

/// Reads one request. Both steps remove what they have used from `input`, return whether they are
/// done, and throw an HttpError for what is malformed or over a limit.
class RequestReader {
 public:
  explicit RequestReader(const Limits& limits);
  ~RequestReader();

  bool read_head(std::string& input, Request& request);
  bool read_body(std::string& input, Request& request);

  // These are for after the head.
  /// Refuses a body that the head announces, and that `read_body` would not take.
  void check_body() const;
  /// So far, and without the framing of chunks.
  int64_t body_bytes() const { return body_bytes_; }
  bool is_done() const;
  bool keeps_alive() const;
  bool knows_chunks() const;  // HTTP/1.0 does not

 private:
  struct Parser;

  bool put(std::string& input);

  const Limits& limits_;
  std::unique_ptr<Parser> parser_;
  int64_t body_bytes_ = 0;
};

/// "Not Found".
std::string_view reason_phrase(int status);

}  // namespace quern::http
