// From a job's callbacks to a reply, streamed or whole.
#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "base/stopwatch.h"
#include "server/api/routes.h"
#include "server/http/error.h"
#include "text/json_writer.h"

namespace quern::api {

/// The prefix, and 96 random bits.
std::string new_id(std::string_view prefix);
/// In seconds since 1970.
int64_t unix_time();

/// Answers a request that needs no job.
void send_json(const Call& call, const JsonObject& json);

/// The reply to one request. The virtual functions of one answer never run at the same time.
class Answer : public std::enable_shared_from_this<Answer> {
 public:
  virtual ~Answer() = default;

  /// Opens the stream, if there is to be one, and ends the answer with `error`.
  void refuse(const std::string& model, const http::HttpError& error);

 protected:
  enum class KeepAlive : uint8_t { comment, event };

  Answer(const Call& call, bool streamed, KeepAlive keep_alive = KeepAlive::comment);

  /// The first events of a stream.
  virtual void on_open() {}
  /// For KeepAlive::event.
  virtual void on_silence() {}
  /// The last event of a stream that has failed.
  virtual void on_stream_error(const http::HttpError& error);

  bool streamed() const { return streamed_; }
  const std::string& model() const { return work_.model; }
  int64_t prompt_tokens() const { return work_.prompt_tokens; }

  void send_event(std::string_view name, std::string_view data);
  /// An event that is named after its type.
  void send_typed(std::string_view type, const JsonObject& fields);
  // Either ends the answer.
  void close_stream();
  void send(std::string body, std::string content_type = "application/json");

 private:
  template <typename Update, typename Result>
  friend class JobAnswer;

  void open(const std::string& model, int64_t prompt_tokens);
  void fail(const http::HttpError& error);
  void fail(const std::exception_ptr& failure);
  void count(const Usage& usage);
  void end();

  std::shared_ptr<http::Responder> responder_;
  http::Request request_;  // without its body
  bool streamed_;
  KeepAlive keep_alive_;
  Stopwatch stopwatch_;
  http::Work work_;
  std::mutex mutex_;  // between the job's thread and the network's timer
  bool ended_ = false;
};

template <typename Update, typename Result>
class JobAnswer : public Answer {
 public:
  /// Sends the head of a stream, and starts the job. A client that leaves cancels it.
  void follow(const Job<Update, Result>& job) {
    const auto self = std::static_pointer_cast<JobAnswer>(shared_from_this());
    open(job.model(), job.prompt_tokens());
    job.start({[self](const Update& update) { self->hear(update); },
               [self](const Result& result) { self->conclude(result); },
               [self](const Error& error) {
                 const std::scoped_lock lock(self->mutex_);
                 self->fail(std::make_exception_ptr(error));
               }});
    responder_->on_disconnect([job] { job.cancel(); });
  }

 protected:
  using Answer::Answer;

  virtual void on_update(const Update& /*update*/) {}
  /// Must end the answer.
  virtual void on_done(const Result& result) = 0;

 private:
  void hear(const Update& update) {
    const std::scoped_lock lock(mutex_);
    if (!work_.first_token_seconds) work_.first_token_seconds = stopwatch_.seconds();
    on_update(update);
  }

  void conclude(const Result& result) {
    const std::scoped_lock lock(mutex_);
    if constexpr (requires { result.usage; }) count(result.usage);
    try {
      on_done(result);
    } catch (const std::exception&) {
      fail(std::current_exception());
    }
  }
};

using GenerationAnswer = JobAnswer<GenerationUpdate, Generation>;

}  // namespace quern::api
