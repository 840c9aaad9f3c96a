#include "server/http/error.h"

#include <new>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace quern::http {
namespace {

using Json = nlohmann::ordered_json;

struct Names {
  const char* openai_type;
  const char* code;
  const char* anthropic_type;
};

Names names_of(int status) {
  switch (status) {
    case 401: return {"invalid_request_error", "invalid_api_key", "authentication_error"};
    case 403: return {"invalid_request_error", "", "permission_error"};
    case 404:
    case 405: return {"invalid_request_error", "", "not_found_error"};
    case 413: return {"invalid_request_error", "request_too_large", "request_too_large"};
    case 429: return {"rate_limit_error", "rate_limit_exceeded", "rate_limit_error"};
    case 503: return {"server_error", "", "overloaded_error"};
    default:
      if (status >= 500) return {"server_error", "", "api_error"};
      return {"invalid_request_error", "", "invalid_request_error"};
  }
}

HttpError by_fault(const Error& error) {
  switch (error.fault()) {
    case Fault::usage:
    case Fault::bad_input:
    case Fault::unsupported: return {400, error.what()};
    case Fault::context_overflow: return {400, error.what(), "", "context_length_exceeded"};
    case Fault::out_of_memory:
    case Fault::cancelled: return {503, error.what()};
    default: return {500, error.what()};
  }
}

Json or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

}  // namespace

HttpError::HttpError(int status, const std::string& message, std::string param, std::string code)
    : std::runtime_error(message),
      status_(status),
      param_(std::move(param)),
      code_(code.empty() ? names_of(status).code : std::move(code)) {}

HttpError to_http_error(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const HttpError& error) {
    return error;
  } catch (const Error& error) {
    return by_fault(error);
  } catch (const std::bad_alloc&) {
    return {503, "the host is out of memory: try again later"};
  } catch (const std::exception& error) {
    return {500, error.what()};
  }
}

Dialect dialect_of(const Request& request) {
  const bool anthropic =
      request.path.starts_with("/v1/messages") || request.header("anthropic-version");
  return anthropic ? Dialect::anthropic : Dialect::openai;
}

std::string error_json(const HttpError& error, Dialect dialect, std::string_view request_id) {
  const Names names = names_of(error.status());
  Json json;
  if (dialect == Dialect::openai) {
    json["error"] = {{"message", error.what()},
                     {"type", names.openai_type},
                     {"param", or_null(error.param())},
                     {"code", or_null(error.code())}};
  } else {
    json["type"] = "error";
    json["error"] = {{"type", names.anthropic_type}, {"message", error.what()}};
    json["request_id"] = request_id;
  }
  // A message may quote a request's bytes, which need not be UTF-8.
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Response error_response(const HttpError& error, const Request& request) {
  const int status = error.status();
  Response response{.status = status, .body = error_json(error, dialect_of(request), request.id)};
  if (status == 401) response.headers.push_back({"WWW-Authenticate", "Bearer"});
  if (status == 429 || status == 503) response.headers.push_back({"Retry-After", "1"});
  if (status == 500) response.headers.push_back({"x-should-retry", "false"});
  return response;
}

}  // namespace quern::http
