#include "server/http/session.h"

#include <fmt/chrono.h>

#include <iterator>
#include <random>
#include <utility>

#include "server/http/request_reader.h"

namespace quern::http {
namespace {

constexpr int kNoContent = 204;
constexpr int kUnavailable = 503;

std::string new_request_id() {
  thread_local std::mt19937_64 random(std::random_device{}() * (uint64_t{1} << 32) +
                                      std::random_device{}());
  return fmt::format("req_{:016x}", random());
}

// Answers OPTIONS, which a browser sends without a key before it calls another origin.
Response options_response(const Request& request, const std::string& methods) {
  Response response{.status = kNoContent, .headers = {{"Allow", methods + ", OPTIONS"}}};
  if (request.header("origin")) {
    const std::string asked(request.header("access-control-request-headers").value_or(""));
    response.headers.insert(response.headers.end(), {{"Access-Control-Allow-Methods", methods},
                                                     {"Access-Control-Allow-Headers", asked},
                                                     {"Access-Control-Max-Age", "600"}});
  }
  return response;
}

}  // namespace

/// A request from its first byte until its handler returns.
struct Session::Incoming {
  explicit Incoming(LiveSite& live) : site(live), reader(live.limits) {}
  ~Incoming() { site.body_bytes -= body_bytes; }

  void handle(Exchange& exchange) const {
    const std::shared_ptr<Responder> responder = exchange.lend(request);
    try {
      if (!exchange.is_wanted()) return;
      if (route == nullptr) {
        responder->send(options_response(request, site.router.methods_of(request.path)));
      } else {
        route->handler(request, responder);
      }
    } catch (const std::exception&) {
      exchange.fail(to_http_error(std::current_exception()), request);
    }
  }

  LiveSite& site;
  RequestReader reader;
  Request request{.id = new_request_id()};
  const Route* route = nullptr;  // stays null for OPTIONS
  bool head_read = false;
  int64_t body_bytes = 0;
};

Session::Session(LiveSite& site, std::function<void()> wake, bool surplus)
    : site_(site), wake_(std::move(wake)), surplus_(surplus) {}

Session::~Session() = default;

void Session::enter(Phase phase) {
  phase_ = phase;
  since_ = Clock::now();
}

// Reading goes on during an answer, since that is how a disconnect shows.
bool Session::wants_input() const {
  return phase_ != Phase::answering || std::ssize(input_) <= site_.limits.head_bytes;
}

void Session::receive(std::string_view bytes) {
  const bool is_last = phase_ >= Phase::answering && !framing_.keeps_alive;
  if (is_last || phase_ == Phase::closed) return;
  input_ += bytes;
  read_requests();
}

void Session::read_requests() {
  if (phase_ == Phase::idle) {
    input_.erase(0, input_.find_first_not_of("\r\n"));
    if (input_.empty()) return;
    incoming_ = std::make_shared<Incoming>(site_);
    framing_ = {.headers = {{"x-request-id", incoming_->request.id}}};
    enter(Phase::head);
  }
  try {
    if (phase_ == Phase::head) read_head();
    if (phase_ == Phase::body) read_body();
  } catch (const std::exception&) {
    open_exchange();
    exchange_->fail(to_http_error(std::current_exception()), incoming_->request);
    incoming_.reset();
  }
}

void Session::read_head() {
  Request& request = incoming_->request;
  if (!incoming_->reader.read_head(input_, request)) return;
  incoming_->head_read = true;
  framing_.head_only = request.method == "HEAD";
  if (framing_.head_only) request.method = "GET";
  framing_.chunked = incoming_->reader.knows_chunks();
  admit();
  phase_ = Phase::body;
  if (framing_.chunked && !incoming_->reader.is_done() &&
      equal_ignoring_case(request.header("expect").value_or(""), "100-continue")) {
    output_ = "HTTP/1.1 100 Continue\r\n\r\n";
  }
}

// Everything that can be refused before the body is read.
void Session::admit() {
  Request& request = incoming_->request;
  const Route* route = incoming_->route = site_.router.find(request);
  site_.access.check_host(request);
  for (Header& header : site_.access.check_origin(request)) {
    framing_.headers.push_back(std::move(header));
  }
  const bool is_options = request.method == "OPTIONS";
  if (!is_options && (route == nullptr || route->kind != RouteKind::open)) {
    site_.access.check_key(request);
  }
  if (route == nullptr) {
    const std::string methods = site_.router.methods_of(request.path);
    if (methods.empty()) throw HttpError(404, fmt::format("there is no route {}", request.path));
    if (!is_options) {
      framing_.headers.push_back({"Allow", methods});
      throw HttpError(405,
                      fmt::format("{} takes {}, not {}", request.path, methods, request.method));
    }
  } else if (route->kind == RouteKind::work) {
    if (site_.draining) throw HttpError(kUnavailable, "the server is shutting down");
    if (surplus_) {
      throw HttpError(kUnavailable, fmt::format("the server has its limit of {} connections, which "
                                                "--max-connections sets",
                                                site_.limits.connections));
    }
  }
  incoming_->reader.check_body();
}

void Session::read_body() {
  const bool done = incoming_->reader.read_body(input_, incoming_->request);
  const int64_t added = incoming_->reader.body_bytes() - incoming_->body_bytes;
  incoming_->body_bytes += added;
  const int64_t held = site_.body_bytes += added;
  if (added > 0 && held / site_.limits.bodies_held > site_.limits.body_bytes) {
    throw HttpError(kUnavailable, "the server is holding too many large requests: try again");
  }
  if (done) dispatch();
}

void Session::open_exchange() {
  const Route* route = incoming_->route;
  Outcome outcome{.id = incoming_->request.id};
  if (route != nullptr) {
    outcome.route = route->path;
    outcome.routine = route->kind != RouteKind::work;
  }
  exchange_ = std::make_shared<Exchange>(Exchange::Links{site_.on_network, wake_, site_.record},
                                         std::move(outcome), site_.limits.unsent_bytes);
  // After a body that was not read to its end, there is no telling where the next request starts.
  const RequestReader& reader = incoming_->reader;
  framing_.keeps_alive =
      incoming_->head_read && reader.is_done() && reader.keeps_alive() && !surplus_;
  enter(Phase::answering);
}

void Session::dispatch() {
  open_exchange();
  const Route* route = incoming_->route;
  if (route != nullptr && route->kind == RouteKind::work) {
    site_.on_worker([incoming = incoming_, exchange = exchange_] { incoming->handle(*exchange); });
  } else {
    incoming_->handle(*exchange_);
  }
  incoming_.reset();
}

std::string_view Session::output() {
  if (output_.empty() && exchange_) add_output(exchange_->take());
  if (exchange_ && exchange_->is_overrun()) close();
  if (phase_ == Phase::closed) return {};
  return std::string_view(output_).substr(sent_);
}

void Session::add_output(Exchange::Output output) {
  if (output.broken) return close();
  if (output.reply) {
    add_head(*output.reply);
    if (!framing_.head_only) output_ += output.reply->body;
  }
  if (output.opens_stream) {
    framing_.streaming = true;
    framing_.keeps_alive &= framing_.chunked;
    add_head({.content_type = "text/event-stream; charset=utf-8",
              .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}});
  }
  if (framing_.streaming && !framing_.head_only) {
    if (!framing_.chunked) {
      output_ += output.events;
    } else {
      if (!output.events.empty()) {
        output_ += fmt::format("{:x}\r\n{}\r\n", output.events.size(), output.events);
      }
      if (output.ended) output_ += "0\r\n\r\n";
    }
  }
  framing_.ended = output.ended;
  if (!output_.empty()) {
    since_ = Clock::now();
  } else if (output.ended) {
    finish_answer();
  }
}

void Session::add_head(const Response& response) {
  const auto add = [this](std::string_view name, const auto& value) {
    fmt::format_to(std::back_inserter(output_), "{}: {}\r\n", name, value);
  };
  output_ += fmt::format("HTTP/1.1 {} {}\r\n", response.status, reason_phrase(response.status));
  const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  add("Date", fmt::format("{:%a, %d %b %Y %T} GMT", now));
  if (response.status != kNoContent) {
    add("Content-Type", response.content_type);
    add("X-Content-Type-Options", "nosniff");
    if (!framing_.streaming) add("Content-Length", response.body.size());
    if (framing_.streaming && framing_.chunked) add("Transfer-Encoding", "chunked");
  }
  if (site_.draining) framing_.keeps_alive = false;
  add("Connection", framing_.keeps_alive ? "keep-alive" : "close");
  for (const Header& header : framing_.headers) add(header.name, header.value);
  for (const Header& header : response.headers) add(header.name, header.value);
  output_ += "\r\n";
}

void Session::sent(size_t bytes) {
  if (phase_ == Phase::closed) return;
  if (phase_ == Phase::answering) since_ = Clock::now();
  sent_ += bytes;
  if (sent_ < output_.size()) return;
  std::string().swap(output_);  // an idle connection should not keep a large reply's memory
  sent_ = 0;
  if (framing_.ended) finish_answer();
}

void Session::finish_answer() {
  std::exchange(exchange_, nullptr)->detach();
  enter(framing_.keeps_alive ? Phase::idle : Phase::lingering);
  read_requests();
}

Session::Clock::duration Session::time_allowed() const {
  const Limits& limits = site_.limits;
  if (phase_ == Phase::idle && !surplus_) return limits.idle;
  if (phase_ != Phase::body) return limits.patience;
  return limits.patience + std::chrono::seconds(incoming_->body_bytes / limits.slowest_upload);
}

void Session::tick() {
  const Clock::duration waited = Clock::now() - since_;
  if (phase_ == Phase::answering && output_.empty()) {  // it is the client that waits
    if (!framing_.streaming || waited < site_.limits.keep_alive) return;
    since_ = Clock::now();
    exchange_->keep_alive();
  } else if (waited > time_allowed()) {
    close();
  }
}

void Session::close() {
  phase_ = Phase::closed;
  incoming_.reset();
  if (exchange_) std::exchange(exchange_, nullptr)->detach();
}

}  // namespace quern::http
