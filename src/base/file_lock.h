#pragma once

#include <filesystem>

namespace quern {

/// An exclusive advisory lock (flock) between processes or threads. The system drops it when its
/// holder dies, so it is never stale.
class FileLock {
 public:
  /// Creates the file and its folder, without locking.
  explicit FileLock(const std::filesystem::path& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  /// False while another holds it. Once taken, it is held until destruction.
  bool try_lock();

 private:
  int descriptor_ = -1;
};

/// Renames a file once its bytes are on the disk, so that a crash leaves all of it or none.
void publish_file(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace quern
