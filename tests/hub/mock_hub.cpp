#include "hub/mock_hub.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "base/error.h"

namespace quern::testing {
namespace {

constexpr size_t kPageSize = 4;

bool is_large(const std::string& path) {
  return !path.ends_with(".json");
}

// What lies between `before` and the next `after`.
std::string between(const std::string& text, const std::string& before, const std::string& after) {
  const size_t found = text.find(before);
  if (found == std::string::npos) return {};
  const size_t start = found + before.size();
  return text.substr(start, text.find(after, start) - start);
}

std::string unescape(std::string text) {
  for (size_t at = 0; (at = text.find('%', at)) != std::string::npos; ++at) {
    text.replace(at, 3, 1, static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16)));
  }
  return text;
}

Request read_request(int connection) {
  std::string head;
  for (char c = 0; !head.ends_with("\r\n\r\n") && ::read(connection, &c, 1) == 1;) head += c;
  return {unescape(between(head, "GET ", " ")), between(head, "Authorization: ", "\r"),
          std::stoul("0" + between(head, "Range: bytes=", "-"))};
}

}  // namespace

MockHub::MockHub() : listener_(::socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(listener_, generic, length) != 0 || ::listen(listener_, 16) != 0 ||
      ::getsockname(listener_, generic, &length) != 0) {
    fail(Fault::io, "cannot listen on the loopback address");
  }
  port_ = ntohs(address.sin_port);
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = ::accept(listener_, nullptr, nullptr)) >= 0;) {
      serve(connection);
      ::close(connection);
    }
  });
}

MockHub::~MockHub() {
  ::shutdown(listener_, SHUT_RDWR);
  thread_.join();
  ::close(listener_);
}

std::string MockHub::url() const {
  return fmt::format("http://127.0.0.1:{}", port_);
}

std::string MockHub::blob(const std::string& path) const {
  std::string data = files.at(path);
  if (!is_large(path)) data = fmt::format("blob {}{}{}", data.size(), '\0', data);
  std::array<unsigned char, EVP_MAX_MD_SIZE> sum{};
  unsigned length = 0;
  EVP_Digest(data.data(), data.size(), sum.data(), &length,
             is_large(path) ? EVP_sha256() : EVP_sha1(), nullptr);
  return fmt::format("{:02x}", fmt::join(sum.begin(), sum.begin() + length, ""));
}

std::vector<Request> MockHub::requests(const std::string& suffix) const {
  const std::scoped_lock lock(mutex_);
  std::vector<Request> matching = requests_;
  std::erase_if(matching, [&](const Request& seen) { return !seen.target.ends_with(suffix); });
  return matching;
}

Response MockHub::tree_page(size_t page) const {
  std::vector<std::string> entries = {R"({"type": "directory", "path": "original", "size": 0})"};
  size_t index = 0;
  for (const auto& [path, content] : files) {
    if (index++ / kPageSize != page) continue;
    const std::string stored =
        fmt::format(R"("size": {}, "oid": "{}")", content.size(), blob(path));
    entries.push_back(fmt::format(R"({{"type": "file", "path": {:?}, {}}})", path,
                                  is_large(path) ? R"("lfs": {)" + stored + "}" : stored));
  }
  Response response{.body = fmt::format("[{}]", fmt::join(entries, ","))};
  if ((page + 1) * kPageSize < files.size()) {
    response.headers =
        fmt::format("Link: <{}/api/models/acme/tiny/tree/{}?cursor={}>; rel=\"next\"\r\n", url(),
                    commit, page + 1);
  }
  return response;
}

Response MockHub::answer(const Request& request) const {
  const std::string& target = request.target;
  if (target.ends_with("/api/models/acme/tiny/revision/main")) {
    return {.body = fmt::format(R"({{"sha": "{}"}})", commit)};
  }
  if (target.find("/api/models/acme/tiny/tree/" + commit) != std::string::npos) {
    return tree_page(std::stoul("0" + between(target, "cursor=", "&")));
  }
  const auto file = files.find(between(target, "/acme/tiny/resolve/" + commit + "/", "\n"));
  if (file == files.end()) return {.status = 404, .body = "not found"};
  const std::string& content = file->second;
  if (request.offset == 0) return {.body = content};
  return {206, content.substr(request.offset),
          fmt::format("Content-Range: bytes {}-{}/{}\r\n", request.offset, content.size() - 1,
                      content.size())};
}

void MockHub::serve(int connection) {
  const Request request = read_request(connection);
  {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
  }
  Response response = answer(request);
  for (const auto& [part, fault] : faults) {
    if (request.target.find(part) != std::string::npos) fault(request, response);
  }
  const std::string bytes = fmt::format(
      "HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", response.status,
      response.body.size(), response.headers, response.body.substr(0, response.cut_after));
  ::send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

}  // namespace quern::testing
