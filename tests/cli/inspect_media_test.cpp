#include <gmock/gmock.h>

#include "base/subprocess.h"
#include "cli/process.h"
#include "support/files.h"

namespace quern::testing {
namespace {

using ::testing::HasSubstr;

constexpr size_t kNpyHeaderBytes = 128;

struct Dump {
  std::string json;
  std::string header;
  std::string data;
};

Dump dump_of(const std::string& fixture) {
  const TemporaryFolder folder;
  const auto path = folder.path() / "dump.npy";
  const Result result =
      run_quern({"inspect", "tests/fixtures/media/" + fixture, "--json", "--dump", path});
  EXPECT_EQ(result.code, 0) << result.err;
  const std::string file = read_file(path);
  return {result.out, file.substr(0, kNpyHeaderBytes), file.substr(kNpyHeaderBytes)};
}

TEST(InspectMedia, DescribesAndDumpsAPictureUpright) {
  EXPECT_EQ(run_quern({"inspect", "tests/fixtures/media/pictures/really-png.jpg"}).out,
            "PNG picture, 1 x 1 pixels\n");
  const Dump dump = dump_of("pictures/orientation-6.jpg");
  EXPECT_THAT(dump.json, HasSubstr(R"("JPEG", "kind": "picture", "width": 11, "height": 19})"));
  EXPECT_THAT(dump.header, HasSubstr("'|u1', 'fortran_order': False, 'shape': (19, 11, 3)"));
  EXPECT_EQ(dump.data.size(), 19 * 11 * 3);
}

TEST(InspectMedia, DumpsSamples) {
  const Dump dump = dump_of("clips/s16.wav");
  EXPECT_THAT(dump.json, HasSubstr(R"("kind": "sound", "samples": 1600, "seconds": 0.1})"));
  EXPECT_THAT(dump.header, HasSubstr("'<f4', 'fortran_order': False, 'shape': (1600, )"));
  EXPECT_EQ(dump.data, read_file("tests/fixtures/media/clips/s16.wav.f32"));
}

TEST(InspectMedia, DumpsFrames) {
  if (!find_program("ffmpeg")) GTEST_SKIP() << "ffmpeg is not on the PATH";
  const Dump dump = dump_of("clips/slow.mp4");
  EXPECT_THAT(dump.json, HasSubstr(R"("frame_seconds": [0, 2, 4,)"));
  EXPECT_THAT(dump.header, HasSubstr("(32, 16, 96, 3)"));
  EXPECT_EQ(dump.data.size(), 32 * 16 * 96 * 3);
}

TEST(InspectMedia, AWebPageSavedAsAPhotoIsNotTakenForAModel) {
  const TemporaryFolder folder;
  EXPECT_THAT(run_quern({"inspect", folder.write("photo.JPG", "<html>")}).err,
              HasSubstr("photo.JPG is no picture, sound or video"));
}

TEST(InspectMedia, ADamagedFileLeavesNoDump) {
  const TemporaryFolder folder;
  const TemporaryFolder output;
  const std::string flac = read_file("tests/fixtures/media/clips/stereo.flac");
  const auto path = folder.write("cut.flac", flac.substr(0, flac.size() - 100));
  const Result result = run_quern({"inspect", path, "--dump", output.path() / "dump.npy"});
  EXPECT_EQ(result.code, 1);
  EXPECT_THAT(result.err, HasSubstr("cut.flac as FLAC: it is cut short"));
  EXPECT_TRUE(std::filesystem::is_empty(output.path()));
}

}  // namespace
}  // namespace quern::testing
