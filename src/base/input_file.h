#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>

namespace quern {

/// Of one text that is held whole: far past any context, but a pipe may never end.
constexpr int64_t kLargestText = 256'000'000;

/// A file or a pipe, read once from its start to its end.
class InputFile {
 public:
  /// "-" is standard input.
  explicit InputFile(const std::string& path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& name() const { return name_; }
  /// 0 for a pipe.
  int64_t size() const { return size_; }

  /// Fails if the file is larger, or makes `read` fail once a pipe has given more.
  void limit_to(int64_t bytes);
  /// Fills `bytes`, or as many as are left, and returns how many.
  size_t read(std::span<char> bytes);
  /// Makes `read` fail from now on, also where it waits on a silent pipe. For any thread.
  void cancel() { cancelled_ = true; }

 private:
  bool is_ready() const;
  void check_limit() const;
  [[noreturn]] void fail_to_read() const;

  std::string name_;
  int descriptor_;
  int64_t size_ = 0;
  int64_t given_ = 0;
  int64_t limit_ = INT64_MAX;
  bool ended_ = false;  // a terminal would go on after Ctrl-D
  std::atomic<bool> cancelled_ = false;
};

}  // namespace quern
