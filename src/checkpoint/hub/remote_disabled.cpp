#include "base/error.h"
#include "checkpoint/hub/remote.h"

namespace quern::hub {
namespace {

[[noreturn]] void refuse(const std::string& repository) {
  fail(Fault::unsupported,
       "cannot download {}: this quern was built with QUERN_DOWNLOADS=OFF; give a local path",
       repository);
}

}  // namespace

Revision fetch_revision(const std::string& repository, const Progress&) {
  refuse(repository);
}

void fetch_file(const Revision& revision, const RemoteFile&, const std::filesystem::path&,
                const Progress&) {
  refuse(revision.repository);
}

}  // namespace quern::hub
