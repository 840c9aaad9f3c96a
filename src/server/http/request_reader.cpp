#include "server/http/request_reader.h"

#include <fmt/format.h>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <limits>
#include <utility>

#include "server/http/error.h"

namespace quern::http {
namespace {

namespace beast = boost::beast::http;

constexpr unsigned kHttp11 = 11;

void check_size(uint64_t bytes, const Limits& limits) {
  if (std::cmp_less_equal(bytes, limits.body_bytes)) return;
  throw HttpError(413, fmt::format("the body is over the limit of {} bytes, which --max-body sets",
                                   limits.body_bytes));
}

}  // namespace

struct RequestReader::Parser : beast::request_parser<beast::string_body> {};

RequestReader::RequestReader(const Limits& limits)
    : limits_(limits), parser_(std::make_unique<Parser>()) {
  parser_->header_limit(limits.head_bytes);
  // Beast's own check would come before the headers, which tell the dialect of the refusal.
  parser_->body_limit(std::numeric_limits<uint64_t>::max());
}

RequestReader::~RequestReader() = default;

// Returns false when it needs more input.
bool RequestReader::put(std::string& input) {
  if (input.empty()) return false;
  boost::system::error_code error;
  input.erase(0, parser_->put(boost::asio::buffer(input), error));
  if (error == beast::error::need_more) return false;
  if (error == beast::error::header_limit) {
    throw HttpError(431,
                    fmt::format("the headers are over the limit of {} bytes", limits_.head_bytes));
  }
  if (error) throw HttpError(400, "malformed HTTP request: " + error.message());
  return true;
}

bool RequestReader::read_head(std::string& input, Request& request) {
  while (put(input) && !parser_->is_header_done()) {
  }
  if (!parser_->is_header_done()) return false;
  const auto& head = parser_->get();
  request.method = head.method_string();
  request.path = path_of(head.target());
  for (const auto& field : head) request.headers.push_back({field.name_string(), field.value()});
  if (knows_chunks() && head.count(beast::field::host) != 1) {
    throw HttpError(400, "malformed HTTP request: expected one Host header");
  }
  if (head.contains(beast::field::transfer_encoding) && !parser_->chunked()) {
    throw HttpError(400, "malformed HTTP request: the only Transfer-Encoding is chunked");
  }
  parser_->eager(true);
  return true;
}

void RequestReader::check_body() const {
  check_size(parser_->content_length().value_or(0), limits_);
  const std::string_view encoding = parser_->get()[beast::field::content_encoding];
  if (!encoding.empty() && encoding != "identity") {
    throw HttpError(415, fmt::format("the Content-Encoding is {}: send a plain body", encoding));
  }
}

bool RequestReader::read_body(std::string& input, Request& request) {
  while (!is_done() && put(input)) {
  }
  body_bytes_ = std::ssize(parser_->get().body());
  check_size(body_bytes_, limits_);
  if (is_done()) request.body = std::move(parser_->get().body());
  return is_done();
}

bool RequestReader::is_done() const {
  return parser_->is_done();
}
bool RequestReader::keeps_alive() const {
  return parser_->get().keep_alive();
}
bool RequestReader::knows_chunks() const {
  return parser_->get().version() >= kHttp11;
}

std::string_view reason_phrase(int status) {
  return beast::obsolete_reason(beast::int_to_status(status));
}

}  // namespace quern::http
