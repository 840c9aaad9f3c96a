#include "server/http/exchange.h"

#include <utility>

namespace quern::http {

Exchange::Exchange(Links links, Outcome outcome, int64_t unsent_limit)
    : links_(std::move(links)), unsent_limit_(unsent_limit), outcome_(std::move(outcome)) {}

void Exchange::send(Response response) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::ended) return;
  const int status = response.status;
  if (state_ == State::streaming) {
    output_.broken = true;
  } else {
    output_.reply = std::move(response);
  }
  end(status);
}

void Exchange::open_stream(Hook keep_alive) {
  const std::lock_guard lock(mutex_);
  if (state_ != State::unanswered) return;
  state_ = State::streaming;
  output_.opens_stream = true;
  if (!detached_) keep_alive_.swap(keep_alive);
  wake();
}

void Exchange::send_event(std::string_view name, std::string_view data) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::streaming) add_event(name, data);
}

void Exchange::close_stream() {
  const std::lock_guard lock(mutex_);
  if (state_ == State::streaming) end(200);
}

void Exchange::on_disconnect(Hook hook) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::ended) return;
  if (!detached_) {
    on_disconnect_.swap(hook);
  } else if (hook) {
    links_.post(std::move(hook));
  }
}

void Exchange::report(Work work) {
  const std::lock_guard lock(mutex_);
  outcome_.work = std::move(work);
}

std::shared_ptr<Responder> Exchange::lend(const Request& request) {
  const Response unanswered = error_response({500, "the request was left unanswered"}, request);
  return {this, [self = shared_from_this(), unanswered](Responder*) { self->send(unanswered); }};
}

void Exchange::fail(const HttpError& error, const Request& request) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::ended) return;
  if (state_ == State::streaming) {
    const Dialect dialect = dialect_of(request);
    add_event(dialect == Dialect::anthropic ? "error" : "", error_json(error, dialect, request.id));
  } else {
    output_.reply = error_response(error, request);
  }
  end(error.status());
}

bool Exchange::is_wanted() const {
  const std::lock_guard lock(mutex_);
  return !detached_;
}

Exchange::Output Exchange::take() {
  const std::lock_guard lock(mutex_);
  woken_ = false;
  return std::exchange(output_, {});
}

bool Exchange::is_overrun() const {
  const std::lock_guard lock(mutex_);
  return overrun_;
}

void Exchange::keep_alive() {
  Hook hook;
  {
    const std::lock_guard lock(mutex_);
    if (state_ != State::streaming) return;
    hook = keep_alive_;
    if (!hook) {
      output_.events += ": keep-alive\n\n";
      wake();
    }
  }
  if (hook) hook();
}

void Exchange::detach() {
  Hook keep_alive;
  Hook on_disconnect;
  bool interrupted = false;
  {
    const std::lock_guard lock(mutex_);
    detached_ = true;
    interrupted = state_ != State::ended;
    output_ = {};
    keep_alive.swap(keep_alive_);
    on_disconnect.swap(on_disconnect_);
  }
  if (interrupted && on_disconnect) on_disconnect();
}

void Exchange::add_event(std::string_view name, std::string_view data) {
  if (detached_ || overrun_) return;
  std::string& events = output_.events;
  if (std::ssize(events) > unsent_limit_) {
    overrun_ = output_.broken = true;
    links_.post(links_.wake);  // the earlier call found the connection in the middle of a write
    return;
  }
  if (!name.empty()) events.append("event: ").append(name).append("\n");
  events.append("data: ").append(data).append("\n\n");
  wake();
}

void Exchange::end(int status) {
  state_ = State::ended;
  output_.ended = true;
  outcome_.status = detached_ || overrun_ ? kClientGone : status;
  outcome_.seconds = since_start_.seconds();
  links_.record(outcome_);
  wake();
}

// Events that come before the network gets to them share one wake, and one write.
void Exchange::wake() {
  if (!detached_ && !std::exchange(woken_, true)) links_.post(links_.wake);
}

}  // namespace quern::http
