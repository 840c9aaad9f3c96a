#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace quern::testing {

struct Request {
  std::string target;
  std::string authorization;
  size_t offset = 0;  // from Range
};

struct Response {
  int status = 200;
  std::string body;
  std::string headers;                   // each ends in CRLF
  size_t cut_after = std::string::npos;  // the connection closes after this much of the body
};

/// A hub on a loopback port that holds one repository, acme/tiny.
class MockHub {
 public:
  MockHub();
  ~MockHub();

  std::string url() const;
  /// A file's name in blobs/: all but .json files count as large.
  std::string blob(const std::string& path) const;
  /// The requests whose target ends in `suffix`.
  std::vector<Request> requests(const std::string& suffix = "") const;
  /// The right answer.
  Response answer(const Request& request) const;

  // To be changed only between calls.
  std::map<std::string, std::string> files;
  std::string commit = std::string(40, 'a');
  /// Changes the answers whose target contains the key.
  std::map<std::string, std::function<void(const Request&, Response&)>> faults;

 private:
  void serve(int connection);
  Response tree_page(size_t page) const;

  int listener_ = -1;
  uint16_t port_ = 0;
  mutable std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread thread_;
};

}  // namespace quern::testing
