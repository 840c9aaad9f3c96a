#include "server/http/server.h"

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <csignal>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/subprocess.h"
#include "server/http/session.h"

namespace quern::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;

constexpr int kWorkers = 8;
constexpr size_t kReadBytes = 16384;
// Connections beyond the limit that are accepted to be told so, or to check the server's health.
constexpr int kSurplus = 64;
// One timer serves all connections, so that an event costs no change of timers.
constexpr std::chrono::milliseconds kTick{100};

/// Moves bytes between a socket and its session.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Set = std::unordered_set<std::shared_ptr<Connection>>;

  Connection(tcp::socket socket, Set& open) : socket_(std::move(socket)), open_(open) {}

  void start(LiveSite& site) {
    keep_from_subprocesses(socket_.native_handle());
    error_code ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    const auto wake = [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->advance();
    };
    session_.emplace(site, wake, std::ssize(open_) >= site.limits.connections);
    open_.insert(shared_from_this());
    advance();
  }

  bool is_busy() const { return session_->is_busy(); }

  void tick() {
    session_->tick();
    advance();
  }

  void close() {
    session_->close();
    advance();
  }

 private:
  void advance() {
    const std::string_view output = session_->output();
    error_code ignored;
    if (session_->phase() == Session::Phase::closed) {
      std::ignore = socket_.close(ignored);
      open_.erase(shared_from_this());
      return;
    }
    if (session_->phase() == Session::Phase::lingering && !std::exchange(shut_, true)) {
      std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    }
    if (!writing_ && !output.empty()) write(output);
    if (!reading_ && session_->wants_input()) read();
  }

  void read() {
    reading_ = true;
    socket_.async_read_some(asio::buffer(buffer_),
                            [self = shared_from_this()](error_code error, size_t bytes) {
                              self->reading_ = false;
                              if (error) return self->close();
                              self->session_->receive({self->buffer_.data(), bytes});
                              self->advance();
                            });
  }

  void write(std::string_view output) {
    writing_ = true;
    socket_.async_write_some(asio::buffer(output),
                             [self = shared_from_this()](error_code error, size_t bytes) {
                               self->writing_ = false;
                               if (error) return self->close();
                               self->session_->sent(bytes);
                               self->advance();
                             });
  }

  tcp::socket socket_;
  Set& open_;
  std::optional<Session> session_;
  std::array<char, kReadBytes> buffer_{};
  bool reading_ = false;
  bool writing_ = false;
  bool shut_ = false;
};

tcp::acceptor listen(asio::io_context& context, const std::string& host, int port) {
  try {
    const auto found = tcp::resolver(context).resolve(host, std::to_string(port));
    const auto v4 = std::find_if(found.begin(), found.end(), [](const auto& entry) {
      return entry.endpoint().address().is_v4();
    });
    return {context, (v4 == found.end() ? found.begin() : v4)->endpoint()};
  } catch (const boost::system::system_error& error) {
    fail(Fault::io, "cannot listen on {} port {}: {}; choose another --host or --port", host, port,
         error.code().message());
  }
}

}  // namespace

class Server::Network {
 public:
  Network(const std::string& host, int port)
      : host_(host),
        acceptor_(listen(*context_, host, port)),
        endpoint_(acceptor_.local_endpoint()) {
    keep_from_subprocesses(acceptor_.native_handle());
    site_.on_network = [context = context_](LiveSite::Task task) {
      asio::post(*context, std::move(task));
    };
    site_.on_worker = [this](LiveSite::Task task) { asio::post(workers_, std::move(task)); };
  }

  const tcp::endpoint& endpoint() const { return endpoint_; }
  void drain() { site_.draining = true; }

  void on_signal(std::function<void()> action) {
    on_signal_ = std::move(action);
    for (const int number : {SIGINT, SIGTERM})
      signals_.add(number, asio::signal_set::flags::restart);
    await_signal();
  }

  void run(Site site) {
    site.access.hosts.push_back(host_);
    site.access.any_address = !endpoint_.address().is_loopback();
    static_cast<Site&>(site_) = std::move(site);
    tick();
    context_->run();
    // Handlers that were still running may have set hooks for clients that have gone.
    workers_.join();
    context_->restart();
    context_->poll();
  }

 private:
  void await_signal() {
    signals_.async_wait([this](error_code error, int /*number*/) {
      if (error) return;
      await_signal();
      on_signal_();
    });
  }

  // When it is full, or accepting fails for want of descriptors, the next tick tries again.
  void accept() {
    if (accepting_ || std::ssize(open_) >= site_.limits.connections + kSurplus) return;
    accepting_ = true;
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      accepting_ = false;
      if (error || !acceptor_.is_open()) return;
      std::make_shared<Connection>(std::move(socket), open_)->start(site_);
      accept();
    });
  }

  // A copy, since closing a connection changes the set.
  std::vector<std::shared_ptr<Connection>> connections() const {
    return {open_.begin(), open_.end()};
  }

  void tick() {
    if (has_drained()) return stop();
    for (const auto& connection : connections()) connection->tick();
    accept();
    timer_.expires_after(kTick);
    timer_.async_wait([this](error_code /*error*/) { tick(); });
  }

  bool has_drained() {
    if (!site_.draining) return false;
    if (!drain_deadline_) drain_deadline_ = Clock::now() + site_.limits.drain;
    return Clock::now() > *drain_deadline_ || std::ranges::none_of(open_, &Connection::is_busy);
  }

  void stop() {
    acceptor_.close();
    signals_.clear();
    signals_.cancel();
    for (const auto& connection : connections()) connection->close();
  }

  const std::string host_;
  LiveSite site_;
  // Shared with exchanges, which their handlers may keep for longer than the server lasts.
  std::shared_ptr<asio::io_context> context_ = std::make_shared<asio::io_context>();
  tcp::acceptor acceptor_;
  const tcp::endpoint endpoint_;
  asio::steady_timer timer_{*context_};
  asio::signal_set signals_{*context_};
  std::function<void()> on_signal_;
  Connection::Set open_;
  bool accepting_ = false;
  std::optional<Clock::time_point> drain_deadline_;
  asio::thread_pool workers_{kWorkers};
};

Server::Server(const std::string& host, int port)
    : network_(std::make_unique<Network>(host, port)) {}

Server::~Server() = default;

int Server::port() const {
  return network_->endpoint().port();
}

std::string Server::url() const {
  const asio::ip::address address = network_->endpoint().address();
  const std::string name = address.to_string();
  return fmt::format("http://{}:{}", address.is_v6() ? "[" + name + "]" : name, port());
}

bool Server::is_loopback() const {
  return network_->endpoint().address().is_loopback();
}
void Server::on_signal(std::function<void()> action) {
  network_->on_signal(std::move(action));
}
void Server::run(Site site) {
  network_->run(std::move(site));
}
void Server::drain() {
  network_->drain();
}

}  // namespace quern::http
