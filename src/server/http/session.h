// One connection's side of HTTP/1.1, without the socket.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/exchange.h"
#include "server/http/site.h"

namespace quern::http {

/// Takes requests one at a time. It belongs to the network's thread.
class Session {
 public:
  enum class Phase : uint8_t {
    idle,
    head,
    body,
    answering,
    lingering,  // all is sent; closing on unread input would reset the connection and lose it
    closed,
  };

  /// `wake` asks for a call of `output`. A `surplus` connection is over the limit on them.
  Session(LiveSite& site, std::function<void()> wake, bool surplus);
  ~Session();

  Phase phase() const { return phase_; }
  bool is_busy() const { return phase_ == Phase::body || phase_ == Phase::answering; }

  bool wants_input() const;
  void receive(std::string_view bytes);

  /// What to write. It stays in place until all of it has been `sent`.
  std::string_view output();
  void sent(size_t bytes);

  /// Keeps a silent stream alive, and closes on a client that is too slow.
  void tick();
  void close();

 private:
  using Clock = std::chrono::steady_clock;
  struct Incoming;

  /// How the answer in progress goes on the wire.
  struct Framing {
    std::vector<Header> headers;
    bool head_only = false;
    bool keeps_alive = false;
    bool chunked = false;
    bool streaming = false;
    bool ended = false;
  };

  void enter(Phase phase);
  void read_requests();
  void read_head();
  void admit();
  void read_body();
  void open_exchange();
  void dispatch();

  void add_output(Exchange::Output output);
  void add_head(const Response& response);
  void finish_answer();
  Clock::duration time_allowed() const;

  LiveSite& site_;
  const std::function<void()> wake_;
  const bool surplus_;

  Phase phase_ = Phase::idle;
  Clock::time_point since_ = Clock::now();  // the phase began, or an answer last made progress
  std::string input_;
  std::shared_ptr<Incoming> incoming_;
  std::shared_ptr<Exchange> exchange_;
  Framing framing_;
  std::string output_;
  size_t sent_ = 0;  // of `output_`
};

}  // namespace quern::http
