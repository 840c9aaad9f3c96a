#include "http/client.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <stdexcept>
#include <utility>

namespace quern::testing {

std::string HttpReply::header(std::string_view name) const {
  return std::string(http::Request{.headers = headers}.header(name).value_or(""));
}

std::string http_request(std::string_view method, std::string_view path, std::string_view body,
                         std::string_view headers) {
  return fmt::format("{} {} HTTP/1.1\r\nHost: localhost\r\n{}Content-Length: {}\r\n\r\n{}", method,
                     path, headers, body.size(), body);
}

HttpClient::HttpClient(int port) : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const timeval patience{.tv_sec = 30};
  ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    ::close(socket_);
    throw std::runtime_error("cannot connect");
  }
}

HttpClient::~HttpClient() {
  ::close(socket_);
}

bool HttpClient::write(std::string_view bytes) const {
  return ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

bool HttpClient::read_more() {
  std::array<char, 1 << 16> block{};
  const ssize_t count = ::recv(socket_, block.data(), block.size(), 0);
  if (count < 0 && errno == EAGAIN) throw std::logic_error("the server is silent");
  if (count > 0) unread_.append(block.data(), count);
  return count > 0;
}

std::string HttpClient::take(size_t bytes) {
  while (unread_.size() < bytes) {
    if (!read_more()) throw std::runtime_error("the server closed the connection");
  }
  std::string taken = unread_.substr(0, bytes);
  unread_.erase(0, bytes);
  return taken;
}

std::string HttpClient::take_line() {
  std::string line;
  while (!line.ends_with("\r\n")) line += take(1);
  return line.substr(0, line.size() - 2);
}

HttpReply HttpClient::read_head() {
  const std::string status = take_line();
  if (!status.starts_with("HTTP/1.1 ")) throw std::logic_error("not a status line: " + status);
  HttpReply reply{.status = std::stoi(status.substr(status.find(' ')))};
  for (std::string line = take_line(); !line.empty(); line = take_line()) {
    const size_t colon = line.find(": ");
    reply.headers.push_back({line.substr(0, colon), line.substr(colon + 2)});
  }
  return reply;
}

std::string HttpClient::read_chunk() {
  std::string chunk = take(std::stoul(take_line(), nullptr, 16));
  if (!take_line().empty()) throw std::logic_error("a chunk is longer than it said");
  return chunk;
}

HttpReply HttpClient::read_reply() {
  HttpReply reply = read_head();
  if (reply.header("transfer-encoding") == "chunked") {
    for (std::string chunk = read_chunk(); !chunk.empty(); chunk = read_chunk())
      reply.body += chunk;
  } else if (const std::string length = reply.header("content-length"); !length.empty()) {
    reply.body = take(std::stoul(length));
  }
  return reply;
}

std::string HttpClient::read_until_closed() {
  while (read_more()) {
  }
  return std::exchange(unread_, {});
}

HttpReply HttpClient::ask(std::string_view request) {
  write(request);
  return read_reply();
}

}  // namespace quern::testing
