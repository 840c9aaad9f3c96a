// Failures as clients read them.
#pragma once

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace quern::http {

class HttpError : public std::runtime_error {
 public:
  /// `param` names the field at fault. Without a `code`, 401, 413 and 429 get their usual ones.
  HttpError(int status, const std::string& message, std::string param = {}, std::string code = {});

  int status() const { return status_; }
  const std::string& param() const { return param_; }
  const std::string& code() const { return code_; }

 private:
  int status_;
  std::string param_;
  std::string code_;
};

/// An HttpError as it is, an Error by its fault, and anything else as a 500.
HttpError to_http_error(const std::exception_ptr& failure);

/// Whose shape of error a client expects.
enum class Dialect : uint8_t { openai, anthropic };

Dialect dialect_of(const Request& request);

/// One line of JSON: the body of a reply, or the data of a stream's last event.
std::string error_json(const HttpError& error, Dialect dialect, std::string_view request_id);

/// With the headers that tell a client whether and when to try again.
Response error_response(const HttpError& error, const Request& request);

}  // namespace quern::http
