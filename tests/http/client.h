// A blocking HTTP client for a server on loopback, which sends exactly the bytes it is given.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/http/message.h"

namespace quern::testing {

struct HttpReply {
  int status = 0;
  std::vector<http::Header> headers;
  std::string body;

  /// Empty if there is none.
  std::string header(std::string_view name) const;
};

/// `headers` are whole lines. Host and Content-Length are added.
std::string http_request(std::string_view method, std::string_view path, std::string_view body = {},
                         std::string_view headers = {});

/// Reading throws when the server closes too early, or stays silent for long.
class HttpClient {
 public:
  explicit HttpClient(int port);
  ~HttpClient();
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;

  /// Returns whether all of it was taken.
  bool write(std::string_view bytes) const;
  HttpReply read_head();
  /// Empty at the end of a chunked body.
  std::string read_chunk();
  HttpReply read_reply();
  std::string read_until_closed();

  HttpReply ask(std::string_view request);

 private:
  bool read_more();
  std::string take(size_t bytes);
  std::string take_line();

  int socket_;
  std::string unread_;
};

}  // namespace quern::testing
