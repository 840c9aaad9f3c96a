#include <cstdlib>

#include "base/subprocess.h"
#include "base/system.h"
#include "media/fixtures.h"
#include "media/video.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::Not;

FrameSampling sampling_of(const json& row) {
  return row.at("model") == "gemma4" ? FrameSampling{32} : FrameSampling{32, 1};
}

struct Sampled {
  std::vector<int> numbers;
  std::vector<double> seconds;
};

// The fixtures' frames show their numbers in binary, as bars.
Sampled sample(const MediaSource& source, const FrameSampling& sampling = {}) {
  constexpr int kBarWidth = 8;
  Sampled sampled;
  decode_video(source, sampling, [&](const Frame& frame) {
    int number = 0;
    for (int bar = 0; bar < frame.picture.size.width / kBarWidth; ++bar) {
      if (frame.picture.row(8)[(bar * kBarWidth + kBarWidth / 2) * 3] > 128) number |= 1 << bar;
    }
    sampled.numbers.push_back(number);
    sampled.seconds.push_back(frame.seconds);
  });
  return sampled;
}

TEST(Frames, AreChosenAsTheReferenceDoes) {
  for (const json& row : expected_in(kClips, "frame_choices")) {
    EXPECT_EQ(json(choose_frames(row.at("count"), row.at("rate"), sampling_of(row))),
              row["frames"]);
  }
  EXPECT_THAT(choose_frames(3, 25, {32}), ElementsAre(0, 1, 2));
  EXPECT_THAT(choose_frames(3, 25, {32, 1}), ElementsAre(0));
}

class WithFfmpeg : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!find_program("ffmpeg")) GTEST_SKIP() << "ffmpeg is not on the PATH";
  }
};

TEST_F(WithFfmpeg, SoundIsDecodedFromFilesAndBytes) {
  for (const std::string name : expected_in(kClips, "ffmpeg_recordings")) {
    EXPECT_THAT(decode_sound(MediaSource(kClips / name)), near_recorded(name, 1e-5)) << name;
    EXPECT_THAT(decode_sound(upload(read_file(kClips / name))), near_recorded(name, 1e-5)) << name;
  }
}

TEST_F(WithFfmpeg, VideosGiveTheReferencesFramesAndTimes) {
  for (const json& row : expected_in(kClips, "videos")) {
    SCOPED_TRACE(row.dump());
    const Sampled sampled = sample(MediaSource(kClips / row.at("file")), sampling_of(row));
    EXPECT_EQ(json(sampled.numbers), row.at("frames"));
    EXPECT_THAT(sampled.seconds,
                ::testing::Pointwise(::testing::DoubleNear(1e-5),
                                     row.at("seconds").get<std::vector<double>>()));
  }
}

TEST_F(WithFfmpeg, SeekingLandsOnTheRightFrames) {
  EXPECT_THAT(sample(upload(read_file(kClips / "long.mp4")), {4}).numbers,
              ElementsAre(0, 275, 550, 825));
  EXPECT_THAT(sample(MediaSource(kClips / "reordered.avi"), {2}).numbers, ElementsAre(0, 120));
}

TEST_F(WithFfmpeg, FramesMayChangeSizeMidway) {
  EXPECT_THAT(sample(MediaSource(kClips / "growing.mp4"), {4}).numbers, ElementsAre(0, 2, 4, 6));
}

TEST_F(WithFfmpeg, AMissingTrackIsNamed) {
  const MediaSource video(kClips / "short.webm");
  const MediaSource voice(kClips / "browser.webm");
  EXPECT_TRUE(has_video(video));
  EXPECT_FALSE(has_video(voice));
  EXPECT_THAT(error_of([&] { decode_sound(video); }), HasSubstr("short.webm has no sound track"));
  EXPECT_THAT(error_of([&] { sample(voice); }), HasSubstr("browser.webm has no video track"));
}

TEST_F(WithFfmpeg, FilesCutShortAreRefused) {
  for (const std::string name : {"voice.m4a", "browser.webm", "long.mp4", "short.webm"}) {
    const std::string file = read_file(kClips / name);
    const MediaSource cut = upload(file.substr(0, file.size() * 3 / 4));
    const bool video = has_video(upload(file));
    EXPECT_THAT(error_of([&] { video ? void(sample(cut)) : void(decode_sound(cut)); }),
                HasSubstr("cannot decode upload as"))
        << name;
  }
}

TEST_F(WithFfmpeg, NamesThatLookLikeOptionsOrAddressesAreJustNames) {
  const TemporaryFolder folder;
  const std::string file = read_file(kClips / "voice.m4a");
  const auto expected = near_recorded("voice.m4a", 1e-5);
  const fs::path checkout = fs::current_path();
  fs::current_path(folder.path());
  for (const char* name : {"-i", "http:x", "concat:a|b", "%d $(é) '.m3u8"}) {
    folder.write(name, file);
    EXPECT_THAT(decode_sound(MediaSource(name)), expected) << name;
  }
  fs::current_path(checkout);
}

/// Leaves only a temporary folder on the PATH.
class OwnPath : public ::testing::Test {
 protected:
  OwnPath() { ::setenv("PATH", folder.path().c_str(), 1); }
  ~OwnPath() override { ::setenv("PATH", path_.c_str(), 1); }

  void install_ffmpeg(const std::string& script) const {
    fs::permissions(folder.write("ffmpeg", "#!/bin/sh\n" + script), fs::perms::owner_all);
  }

  const TemporaryFolder folder;
  const MediaSource voice{kClips / "voice.m4a"};

 private:
  const std::string path_ = environment("PATH").value_or("");
};

TEST_F(OwnPath, AnAbsentFfmpegIsNamed) {
  EXPECT_THAT(error_of([&] { decode_sound(voice); }),
              HasSubstr("voice.m4a is M4A, which takes ffmpeg to decode"));
}

TEST_F(OwnPath, FfmpegGetsNoNameNoNetworkAndOneDemuxer) {
  install_ffmpeg("echo \"[part @ 0x1] $*\" >&2; exit 1");
  const std::string message = error_of([&] { decode_sound(voice); });
  EXPECT_THAT(message.substr(message.find("ffmpeg says: -")),
              AllOf(HasSubstr("-protocol_whitelist file -format_whitelist mov -f mov"),
                    Not(HasSubstr("voice"))));
}

TEST_F(OwnPath, PlaylistsNeverReachFfmpeg) {
  install_ffmpeg("exit 1");
  for (const char* list : {"ffconcat version 1.0\nfile a.m4a\n", "#EXTM3U\n#EXTINF:1,\na.m4a\n"}) {
    EXPECT_THAT(error_of([&] { decode_sound(MediaSource(folder.write("list.mp4", list))); }),
                HasSubstr("list.mp4 is no picture, sound or video"));
  }
}

TEST_F(OwnPath, AbandonedFfmpegIsStopped) {
  // AU's header for mono floats at 16 kHz, then samples without end.
  install_ffmpeg(R"(printf '.snd\0\0\0\30\0\0\0\0\0\0\0\6\0\0>\200\0\0\0\1'
                    while :; do printf '%4096s' ''; done)");
  std::vector<float> second(kSampleRate);
  EXPECT_EQ(open_sound(voice)->read(second), kSampleRate);
}

}  // namespace
}  // namespace quern::testing
