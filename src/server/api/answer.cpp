#include "server/api/answer.h"

#include <chrono>
#include <random>

#include "server/api/errors.h"

namespace quern::api {

std::string new_id(std::string_view prefix) {
  thread_local std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

int64_t unix_time() {
  return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
}

void send_json(const Call& call, const JsonObject& json) {
  call.responder->send({.body = json.text()});
}

Answer::Answer(const Call& call, bool streamed, KeepAlive keep_alive)
    : responder_(call.responder),
      request_{.id = call.request.id, .path = call.request.path, .headers = call.request.headers},
      streamed_(streamed),
      keep_alive_(keep_alive) {}

void Answer::open(const std::string& model, int64_t prompt_tokens) {
  const std::scoped_lock lock(mutex_);
  work_ = {.model = model, .prompt_tokens = prompt_tokens};
  if (!streamed_) return;
  const auto break_silence = [self = shared_from_this()] {
    const std::scoped_lock held(self->mutex_);
    if (!self->ended_) self->on_silence();
  };
  responder_->open_stream(keep_alive_ == KeepAlive::event ? http::Responder::Hook(break_silence)
                                                          : nullptr);
  on_open();
}

void Answer::refuse(const std::string& model, const http::HttpError& error) {
  open(model, 0);
  const std::scoped_lock lock(mutex_);
  fail(error);
}

void Answer::on_stream_error(const http::HttpError& error) {
  const http::Dialect dialect = http::dialect_of(request_);
  send_event(dialect == http::Dialect::anthropic ? "error" : "",
             http::error_json(error, dialect, request_.id));
}

void Answer::send_event(std::string_view name, std::string_view data) {
  responder_->send_event(name, data);
}

void Answer::send_typed(std::string_view type, const JsonObject& fields) {
  send_event(type, JsonObject().add("type", type).add_all(fields).text());
}

void Answer::close_stream() {
  end();
  responder_->close_stream();
}

void Answer::send(std::string body, std::string content_type) {
  end();
  responder_->send({.content_type = std::move(content_type), .body = std::move(body)});
}

void Answer::fail(const std::exception_ptr& failure) {
  fail(failure_of(failure));
}

void Answer::fail(const http::HttpError& error) {
  if (streamed_) {
    on_stream_error(error);
    return close_stream();
  }
  end();
  responder_->send(http::error_response(error, request_));
}

void Answer::count(const Usage& usage) {
  work_.prompt_tokens = usage.prompt_tokens;
  work_.cached_tokens = usage.cached_tokens;
  work_.generated_tokens = usage.generated_tokens;
  if (!work_.first_token_seconds || usage.generated_tokens < 2) return;
  work_.seconds_per_token = (stopwatch_.seconds() - *work_.first_token_seconds) /
                            static_cast<double>(usage.generated_tokens - 1);
}

void Answer::end() {
  ended_ = true;
  responder_->report(work_);
}

}  // namespace quern::api
