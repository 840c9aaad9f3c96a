#include "base/output_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include "support/errors.h"
#include "support/files.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;

TEST(OutputFile, SaysWhyAFileInAReadOnlyFolderCannotBeReplaced) {
  const TemporaryFolder folder;
  const fs::path file = folder.write("vectors.npy", "earlier");

  // Root may write anywhere.
  constexpr uid_t kNobody = 65534;
  const uid_t user = ::geteuid();
  fs::permissions(folder.path(), fs::perms{0555});
  if (user == 0 && ::seteuid(kNobody) != 0) GTEST_SKIP() << "cannot give up root's rights";
  const std::string error = error_of([&] { const OutputFile output(file); });
  ASSERT_EQ(::seteuid(user), 0);
  fs::permissions(folder.path(), fs::perms::owner_all);

  EXPECT_THAT(error, ::testing::EndsWith("vectors.npy: Permission denied"));
  EXPECT_EQ(read_file(file), "earlier");
}

}  // namespace
}  // namespace quern::testing
