// How a handler answers.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace quern::http {

/// What a request cost, for its line in the log and for the metrics.
struct Work {
  std::string model;  // a name that the server knows, never a client's text
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  std::optional<double> first_token_seconds;
  std::optional<double> seconds_per_token;  // the mean, after the first
};

/// The answer to one request: either `send`, or `open_stream`, events and `close_stream`.
///
/// Any thread may call it, and no call blocks on the network or runs a hook. Calls after the end,
/// or after the client has gone, do no harm. Dropping the last reference without ending the answer
/// sends a 500, or breaks off a stream.
///
/// Hooks run on the network's thread, with no lock held, and must be quick. They are destroyed once
/// the answer ends or the client goes, but one that has begun may still be running then: it should
/// own what it uses.
class Responder {
 public:
  using Hook = std::function<void()>;

  virtual ~Responder() = default;

  virtual void send(Response response) = 0;

  /// Sends the head of a text/event-stream. `keep_alive` runs whenever the stream has been silent
  /// for a while, and should send an event; without it, a comment is sent.
  virtual void open_stream(Hook keep_alive) = 0;
  /// `data` is one line. An empty `name` leaves out the "event:" line.
  virtual void send_event(std::string_view name, std::string_view data) = 0;
  virtual void close_stream() = 0;

  /// Runs `hook` once if the client goes, or has gone, before the answer ends. It replaces any
  /// earlier one.
  virtual void on_disconnect(Hook hook) = 0;

  /// Counts if it comes before the end of the answer, whether or not the client is still there.
  virtual void report(Work work) = 0;
};

}  // namespace quern::http
