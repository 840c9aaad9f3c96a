#include "media/sound.h"

#include <cmath>
#include <random>

#include "media/fixtures.h"
#include "media/mel.h"
#include "media/pauses.h"

namespace quern::testing {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::SizeIs;

std::string refusal_of(const std::string& bytes) {
  return error_of([&] { decode_sound(upload(bytes)); });
}

std::string clip(const char* name) {
  return read_file(kClips / name);
}

std::string with_lengths(std::string wav, const std::string& length) {
  return wav.replace(4, 4, length).replace(wav.find("data") + 4, 4, length);
}

// Mono float samples at 16 kHz, as a program writes them to a pipe.
std::string wav_of(const std::vector<float>& samples) {
  return "RIFF\0\0\0\0WAVEfmt \x10\0\0\0\3\0\1\0\x80\x3e\0\0\0\xfa\0\0\4\0\x20\0data\0\0\0\0"s +
         std::string(reinterpret_cast<const char*>(samples.data()), samples.size() * sizeof(float));
}

// Noise that is a hundred times quieter in each pause, given as {start, length} in seconds.
std::vector<float> speech(int samples, const std::vector<std::pair<double, double>>& pauses = {}) {
  std::mt19937 random(samples);
  std::vector<float> sound(samples);
  for (float& sample : sound) sample = std::uniform_real_distribution<float>(-1, 1)(random);
  for (const auto& [start, length] : pauses) {
    for (float& sample : std::span(sound).subspan(start * kSampleRate, length * kSampleRate)) {
      sample /= 100;
    }
  }
  return sound;
}

// Where each piece ends, in seconds.
std::vector<double> cuts_in(const std::vector<float>& sound, int longest) {
  PauseSplitter splitter(open_sound(upload(wav_of(sound))), longest);
  std::vector<float> joined;
  std::vector<double> cuts;
  for (auto piece = splitter.next(); !piece.empty(); piece = splitter.next()) {
    EXPECT_LE(piece.size(), longest);
    EXPECT_GE(piece.size(), std::min<size_t>(kSampleRate, sound.size()));
    joined.insert(joined.end(), piece.begin(), piece.end());
    cuts.push_back(static_cast<double>(joined.size()) / kSampleRate);
  }
  EXPECT_TRUE(joined == sound);
  return cuts;
}

TEST(Sound, DecodesToTheReferencesSamples) {
  for (const std::string name : expected_in(kClips, "recordings")) {
    EXPECT_THAT(decode_sound(MediaSource(kClips / name)), near_recorded(name, 1e-5)) << name;
  }
}

TEST(Sound, IsTheSameInReadsOfAnySize) {
  const MediaSource source(kClips / "stereo.flac");
  const auto reader = open_sound(source);
  std::vector<float> joined;
  std::vector<float> block(7);
  while (const size_t count = reader->read(block)) {
    joined.insert(joined.end(), block.data(), block.data() + count);
  }
  EXPECT_EQ(joined, decode_sound(source));
}

TEST(Sound, WrittenToAPipeIsReadToItsEnd) {
  for (const std::string& length : {"\0\0\0\0"s, "\xff\xff\xff\xff"s, "\0\xf0\xff\x7f"s}) {
    EXPECT_THAT(decode_sound(upload(with_lengths(clip("s24.wav"), length))),
                near_recorded("s24.wav", 1e-5));
  }
  EXPECT_THAT(decode_sound(upload(clip("streamed.flac"))), SizeIs(2 * kSampleRate));
  // With no header to state them, the encoder's delay and padding stay.
  EXPECT_NEAR(decode_sound(upload(clip("streamed.mp3"))).size(), 2.1 * kSampleRate,
              0.1 * kSampleRate);
}

TEST(Sound, InOneChannelIsHeardAtHalfItsLevel) {
  const std::vector<float> voice = speech(1000);
  std::vector<float> half = voice;
  for (float& sample : half) sample /= 2;
  for (const size_t channel : {0, 1}) {
    std::vector<float> stereo(2 * voice.size());
    for (size_t i = 0; i < voice.size(); ++i) stereo[2 * i + channel] = voice[i];
    // The channels, the bytes in a second, and those in a frame.
    const std::string wav = wav_of(stereo).replace(22, 1, "\2").replace(28, 6, "\0\xf4\1\0\x08\0"s);
    EXPECT_EQ(decode_sound(upload(wav)), half);
  }
}

TEST(Sound, TagsAreSkipped) {
  const std::string before = "ID3\4\0\0\0\0\1\0"s + std::string(128, '\0');
  const std::string after = "APETAGEX" + std::string(5000, 'x') + "TAG" + std::string(125, ' ');
  EXPECT_THAT(decode_sound(upload(before + clip("stereo.mp3") + after)),
              near_recorded("stereo.mp3", 1e-5));
  EXPECT_THAT(decode_sound(upload(before + clip("stereo.flac"))),
              near_recorded("stereo.flac", 1e-5));
}

TEST(Sound, CutShortIsRefusedAndPrintsNothing) {
  ::testing::internal::CaptureStderr();
  for (const std::string name : expected_in(kClips, "recordings")) {
    const std::string file = read_file(kClips / name);
    for (size_t size = 0; size + 1 < file.size(); size += 13) {
      EXPECT_THAT(refusal_of(file.substr(0, size)), HasSubstr("upload")) << name << " " << size;
    }
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

TEST(Sound, RefusalsGiveTheCause) {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {read_file(kPictures / "grey.jpg"), "upload is a picture (JPEG), where sound was expected"},
      {clip("s16.wav").substr(0, 1000), "cannot decode upload as WAV: it is cut short"},
      {clip("s16.wav").replace(24, 4, "\1\0\0\0"s), "its rate is 1 Hz"},
      {wav_of({}), "it has no samples"},
      {wav_of({0, NAN}), "not a number"},
      {wav_of({0, -1e38F}), "far out of range"},
      {clip("opus.ogg") + clip("vorbis.ogg"), "several streams"},
      {clip("streamed.mp3") + clip("stereo.mp3"), "its rate or channels change"}};
  for (const auto& [bytes, cause] : cases) EXPECT_THAT(refusal_of(bytes), HasSubstr(cause));
}

// Leaving out the leading zeros, or shifting the window by half a sample, is off by more than 0.01.
TEST(Mel, FeaturesAreTheReferences) {
  EXPECT_THAT(log_mel(decode_sound(MediaSource(kClips / "s16.wav"))),
              near_recorded("s16.wav.mel", 1e-4));
}

TEST(Mel, FrameCountsAreTheReferences) {
  EXPECT_THAT(log_mel({}), SizeIs(0));
  for (const json& row : expected_in(kClips, "mel_frames")) {
    const std::vector<float> silence(row.at(0).get<size_t>());
    EXPECT_EQ(log_mel(silence).size(), row.at(1).get<size_t>() * kMelBins) << row;
  }
}

TEST(Pauses, CutsFallInPausesAndNotInTheGapsOfWords) {
  using ::testing::DoubleNear;
  const auto sound = speech(22 * kSampleRate, {{1, 1}, {7, 0.4}, {9, 0.1}, {15, 0.4}});
  EXPECT_THAT(cuts_in(sound, 10 * kSampleRate),
              ElementsAre(DoubleNear(7.2, 0.06), DoubleNear(15.2, 0.06), 22));
}

TEST(Pauses, NoSampleIsLostWhateverTheLength) {
  constexpr int kLongest = 2 * kSampleRate;
  EXPECT_THAT(cuts_in(speech(1), kLongest), SizeIs(1));
  EXPECT_THAT(cuts_in(speech(kLongest), kLongest), SizeIs(1));
  EXPECT_THAT(cuts_in(speech(kLongest + 1), kLongest), SizeIs(2));
  EXPECT_THAT(cuts_in(std::vector<float>(3 * kLongest), kLongest), ElementsAre(2, 4, 6));
  EXPECT_GE(cuts_in(speech(9 * kLongest + 123), kLongest).size(), 10);
}

}  // namespace
}  // namespace quern::testing
