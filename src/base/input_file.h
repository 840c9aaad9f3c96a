#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>

namespace quern {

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

  /// Fills `bytes`, or as many as are left, and returns how many.
  size_t read(std::span<char> bytes);
  /// Makes `read` fail from now on, also where it waits on a silent pipe. For any thread.
  void cancel() { cancelled_ = true; }

 private:
  bool is_ready() const;
  [[noreturn]] void fail_to_read() const;

  std::string name_;
  int descriptor_;
  int64_t size_ = 0;
  bool ended_ = false;  // a terminal would go on after Ctrl-D
  std::atomic<bool> cancelled_ = false;
};

}  // namespace quern
