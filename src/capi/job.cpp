#include "capi/job.h"

namespace quern::capi {

void Inbox::post(Letter letter) {
  const std::scoped_lock lock(mutex_);
  letters_.push_back(std::move(letter));
  changed_.notify_all();
}

void Inbox::post_text(int kind, std::string text) {
  if (!text.empty()) post({kind, std::move(text)});
}

void Inbox::end(Outcome outcome) {
  const std::scoped_lock lock(mutex_);
  calls_.reserve(outcome.reply.tool_calls.size());
  for (const ToolCall& call : outcome_.emplace(std::move(outcome)).reply.tool_calls) {
    calls_.push_back({string_of(call.id), string_of(call.name), string_of(call.arguments)});
  }
  changed_.notify_all();
}

void Inbox::end(const Error& error) {
  const std::scoped_lock lock(mutex_);
  error_ = error;
  changed_.notify_all();
}

quern_event Inbox::next(int32_t milliseconds) {
  std::unique_lock lock(mutex_);
  const auto has_news = [&] { return !letters_.empty() || has_ended(); };
  if (milliseconds < 0) {
    changed_.wait(lock, has_news);
  } else {
    changed_.wait_for(lock, std::chrono::milliseconds(milliseconds), has_news);
  }
  if (!letters_.empty()) {
    last_read_ = std::move(letters_.front());
    letters_.pop_front();
  } else if (error_) {
    throw Error(*error_);
  } else {
    last_read_ = {outcome_ ? QUERN_EVENT_END : QUERN_EVENT_NONE};
  }
  return {.text = string_of(last_read_.text),
          .kind = last_read_.kind,
          .step = last_read_.step,
          .steps = last_read_.steps};
}

quern_result Inbox::result() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return has_ended(); });
  if (error_) throw Error(*error_);
  quern_result result = outcome_->figures;
  const Reply& reply = outcome_->reply;
  result.text = string_of(reply.answer);
  result.reasoning = string_of(reply.reasoning);
  result.tool_calls = calls_.data();
  result.tool_call_count = calls_.size();
  result.tokens = reply.tokens.data();
  result.token_count = reply.tokens.size();
  result.values = outcome_->values.data();
  result.pixels = outcome_->picture.pixels.data();
  result.width = outcome_->picture.size.width;
  result.height = outcome_->picture.size.height;
  result.png = string_of(outcome_->png);
  return result;
}

}  // namespace quern::capi

using namespace quern::capi;

void quern_job_retain(quern_job* job) {
  retain(job);
}

void quern_job_release(quern_job* job) {
  release(job);
}

quern_status quern_job_next(quern_job* job, int32_t milliseconds, quern_event* event) {
  return guarded([&] {
    stated_size(&required(event, "event"), "event");  // before an event is taken, and then lost
    write_struct(required(job, "job").inbox->next(milliseconds), event, "event");
  });
}

quern_status quern_job_cancel(quern_job* job) {
  return guarded([&] { required(job, "job").cancel(); });
}

quern_status quern_job_result(quern_job* job, quern_result* result) {
  return guarded([&] { write_struct(required(job, "job").inbox->result(), result, "result"); });
}
