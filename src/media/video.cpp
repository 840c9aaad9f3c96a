#include "media/video.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <string>
#include <utility>

#include "base/error.h"
#include "media/codecs/ffmpeg.h"
#include "media/codecs/pictures.h"

namespace quern {
namespace {

using codecs::Ffmpeg;

// Starting ffmpeg again costs about as much as decoding this many frames.
constexpr int64_t kFramesWorthSeeking = 100;

/// A frame as the container lists it. Times are in seconds from the start of the file.
struct Packet {
  double start = 0;
  double end = 0;
  bool key = true;  // decoding can start here
};

// "track, decoding time, start, duration, size, checksum[, F=flags]", with times in ticks.
std::optional<Packet> parse_packet(std::string line, double tick) {
  constexpr int kKey = 1;
  constexpr int kNotShown = 4;
  const size_t mark = line.find("F=");
  const int flags =
      mark == std::string::npos ? kKey : std::stoi(line.substr(mark + 2), nullptr, 16);
  if ((flags & kNotShown) != 0) return std::nullopt;
  std::ranges::replace(line, ',', ' ');
  int64_t track = 0;
  int64_t decoded = 0;
  int64_t shown = 0;
  double duration = 0;
  std::istringstream(line) >> track >> decoded >> shown >> duration;
  const auto start = static_cast<double>(shown == INT64_MIN ? decoded : shown);  // AVI has none
  return Packet{start * tick, (start + duration) * tick, (flags & kKey) != 0};
}

// Counts on no header, since browsers write none with a length. Nothing is decoded.
std::vector<Packet> list_frames(const MediaSource& source) {
  Ffmpeg ffmpeg(source, {}, {"-map", "0:V:0", "-c", "copy", "-f", "framecrc"});
  std::vector<Packet> packets;
  double tick = 0;
  while (const auto line = ffmpeg.output().read_line()) {
    if (line->starts_with("#tb")) {  // "#tb 0: 1/12800"
      tick = std::stod(line->substr(line->find(':') + 1)) /
             std::stod(line->substr(line->find('/') + 1));
    } else if (!line->starts_with('#')) {
      if (const auto packet = parse_packet(*line, tick)) packets.push_back(*packet);
    }
  }
  if (packets.empty() && !has_video(source)) {
    fail(Fault::bad_input, "{} has no video track", source.name());
  }
  ffmpeg.finish();
  if (packets.empty()) source.refuse("its video track is empty");
  if (source.format().demuxer == "avi") {  // with no times of showing, a seek can miss by a frame
    for (Packet& packet : packets) packet.key = false;
  }
  std::ranges::stable_sort(packets, {}, &Packet::start);
  return packets;
}

double frame_rate(const std::vector<Packet>& packets) {
  // Whole microseconds, so that 25 frames a second come out as exactly that.
  const double microseconds = std::round((packets.back().end - packets.front().start) * 1e6);
  return static_cast<double>(packets.size()) * 1e6 / std::max(microseconds, 1.0);
}

// Whether a key frame lets the decoder skip enough of the frames from `from` to `to`.
bool worth_seeking(std::span<const Packet> packets, int64_t from, int64_t to) {
  const int64_t first = from + kFramesWorthSeeking;
  return first <= to && std::ranges::any_of(packets.subspan(first, to - first + 1), &Packet::key);
}

// "P6\nWIDTH HEIGHT\n255\n", then the pixels.
std::optional<Picture> read_ppm(const MediaSource& source, Subprocess& output) {
  if (!output.read_line()) return std::nullopt;
  int64_t width = 0;
  int64_t height = 0;
  std::istringstream(output.read_line().value_or("")) >> width >> height;
  output.read_line();
  const PictureSize size = codecs::checked_size(source, width, height);
  std::vector<uint8_t> pixels(size.area() * Picture::kChannels);
  if (output.read(pixels.data(), pixels.size()) < pixels.size()) return std::nullopt;
  return Picture{size, std::move(pixels)};
}

// Decodes the `wanted` frames, which ascend, in one run of ffmpeg.
void decode_run(const MediaSource& source, std::span<const Packet> packets,
                std::span<const int64_t> wanted,
                const std::function<void(int64_t, Picture)>& take) {
  // Recorded calls change size midway, and new filters would count frames from 0 again.
  Ffmpeg::Options input = {"-xerror", "-reinit_filter", "0"};
  const int64_t first = worth_seeking(packets, 0, wanted.front()) ? wanted.front() : 0;
  if (first > 0) {
    const double just_before = (packets[first - 1].start + packets[first].start) / 2;
    input.insert(input.end(), {"-ss", fmt::format("{:.6f}", just_before)});
  }
  std::vector<std::string> tests;
  tests.reserve(wanted.size());
  for (const int64_t index : wanted) tests.push_back(fmt::format("eq(n,{})", index - first));
  const std::string filters = fmt::format("select='{}',scale", fmt::join(tests, "+"));
  Ffmpeg ffmpeg(
      source, input,
      {"-map", "0:V:0", "-vf", filters, "-fps_mode", "passthrough", "-frames:v",
       std::to_string(wanted.size()), "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe"});
  for (const int64_t index : wanted) {
    std::optional<Picture> picture = read_ppm(source, ffmpeg.output());
    if (!picture) {
      ffmpeg.finish();
      source.refuse(fmt::format("frame {} of {} is missing", index + 1, packets.size()));
    }
    take(index, std::move(*picture));
  }
  ffmpeg.finish();
}

}  // namespace

std::vector<int64_t> choose_frames(int64_t count, double rate, const FrameSampling& sampling) {
  std::vector<int64_t> chosen;
  if (!sampling.per_second) {
    const int64_t taken = std::min<int64_t>(sampling.most, count);
    for (int64_t i = 0; i < taken; ++i) chosen.push_back(i * count / taken);
    return chosen;
  }
  // A candidate at each tick of the sampling rate. Too many are thinned, keeping the first and
  // last.
  constexpr double kRounding = 1e-9;
  const double step = rate / *sampling.per_second;
  const double candidates =
      std::max(1.0, std::floor(static_cast<double>(count) / step + kRounding));
  const int taken = static_cast<int>(std::min<double>(sampling.most, candidates));
  const double spacing = (candidates - 1) / std::max(taken - 1, 1);
  for (int i = 0; i < taken; ++i) {
    const double candidate = i > 0 && i == taken - 1 ? candidates - 1 : std::floor(i * spacing);
    chosen.push_back(std::min(count - 1, static_cast<int64_t>(candidate * step)));
  }
  return chosen;
}

bool has_video(const MediaSource& source) {
  return source.format().kind == MediaKind::tracks && codecs::tracks_of(source).video;
}

void decode_video(const MediaSource& source, const FrameSampling& sampling,
                  const std::function<void(Frame)>& take) {
  if (source.format().kind != MediaKind::tracks) source.refuse_as("video");
  const std::vector<Packet> packets = list_frames(source);
  const double rate = frame_rate(packets);
  // A video that is slower than the sampling has frames that are chosen more than once.
  const std::vector<int64_t> chosen = choose_frames(std::ssize(packets), rate, sampling);
  const auto hand_over = [&](int64_t index, Picture picture) {
    const double seconds = static_cast<double>(index) / rate;
    for (auto n = std::ranges::count(chosen, index); n > 1; --n) take({picture, seconds});
    take({std::move(picture), seconds});
  };
  std::vector<int64_t> run;
  for (const int64_t index : chosen) {
    if (!run.empty() && worth_seeking(packets, run.back(), index)) {
      decode_run(source, packets, std::exchange(run, {}), hand_over);
    }
    if (run.empty() || run.back() != index) run.push_back(index);
  }
  if (!run.empty()) decode_run(source, packets, run, hand_over);
}

}  // namespace quern
