// An answer on its way from a handler's threads to the network's.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/stopwatch.h"
#include "server/http/error.h"
#include "server/http/responder.h"

namespace quern::http {

/// The status of a request whose client went before the answer ended. It is never sent.
constexpr int kClientGone = 499;

/// How a request ended. It holds nothing that a client wrote.
struct Outcome {
  std::string id;
  std::string route;     // as the table has it; empty when none fits
  bool routine = false;  // a route that is polled, such as a health check
  int status = 0;
  double seconds = 0;
  std::optional<Work> work;
};

class Exchange final : public Responder, public std::enable_shared_from_this<Exchange> {
 public:
  struct Links {
    std::function<void(Hook)> post;              // runs a function on the network's thread
    Hook wake;                                   // posted when there is something to `take`
    std::function<void(const Outcome&)> record;  // called once, before the end can be taken
  };

  /// What has come since the last `take`.
  struct Output {
    std::optional<Response> reply;
    bool opens_stream = false;
    std::string events;
    bool ended = false;
    bool broken = false;  // the connection must be dropped, so that the client sees a failure
  };

  Exchange(Links links, Outcome outcome, int64_t unsent_limit);

  void send(Response response) override;
  void open_stream(Hook keep_alive) override;
  void send_event(std::string_view name, std::string_view data) override;
  void close_stream() override;
  void on_disconnect(Hook hook) override;
  void report(Work work) override;

  /// A reference for the handler, the last copy of which ends an answer that was left open.
  std::shared_ptr<Responder> lend(const Request& request);
  /// Ends the answer with an error, whether or not a stream has begun.
  void fail(const HttpError& error, const Request& request);
  bool is_wanted() const;

  // These are for the network's thread.
  Output take();
  /// Whether the reader has fallen so far behind that events were lost.
  bool is_overrun() const;
  void keep_alive();
  /// The connection has no more use for the answer, ended or not.
  void detach();

 private:
  enum class State : uint8_t { unanswered, streaming, ended };

  // These need the lock.
  void add_event(std::string_view name, std::string_view data);
  void end(int status);
  void wake();

  const Links links_;
  const int64_t unsent_limit_;
  const Stopwatch since_start_;

  mutable std::mutex mutex_;
  Outcome outcome_;
  Output output_;
  State state_ = State::unanswered;
  bool woken_ = false;
  bool overrun_ = false;
  bool detached_ = false;
  // Hooks may own the last lent reference, so none is destroyed under the lock.
  Hook keep_alive_;
  Hook on_disconnect_;
};

}  // namespace quern::http
