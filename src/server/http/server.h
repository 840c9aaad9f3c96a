// Sockets and threads, by Boost.Asio.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/http/site.h"

namespace quern::http {

/// One thread serves every connection, and a few workers run the handlers.
class Server {
 public:
  /// Listens from now on. Port 0 takes any that is free.
  Server(const std::string& host, int port);
  ~Server();

  int port() const;
  /// "http://127.0.0.1:8080".
  std::string url() const;
  bool is_loopback() const;

  /// Has `run` call `action` at each SIGINT and SIGTERM.
  void on_signal(std::function<void()> action);
  /// Serves on this thread, until the server has drained.
  void run(Site site);

  /// Refuses new work, and lets answers end within the limit. For any thread.
  void drain();

 private:
  class Network;
  std::unique_ptr<Network> network_;
};

}  // namespace quern::http
