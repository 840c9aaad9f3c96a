// Everything that touches the network. A build without downloads refuses both calls.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "base/progress.h"

namespace quern::hub {

struct RemoteFile {
  std::string path;  // within the repository
  int64_t size = 0;
  std::string blob;  // in hex: a large file's SHA-256, or else git's SHA-1; empty when withheld
};

/// A repository's main branch.
struct Revision {
  std::string repository;
  std::string commit;
  std::map<std::string, RemoteFile> files;  // by path
};

Revision fetch_revision(const std::string& repository, const Progress& progress);

/// Continues `partial` until it is the whole of `file`, with the right checksum.
void fetch_file(const Revision& revision, const RemoteFile& file,
                const std::filesystem::path& partial, const Progress& progress);

}  // namespace quern::hub
