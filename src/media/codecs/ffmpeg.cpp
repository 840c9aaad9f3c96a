#include "media/codecs/ffmpeg.h"

#include "base/error.h"

namespace quern::codecs {
namespace {

constexpr int kMostFramePixels = 8192 * 8192;

std::filesystem::path find_ffmpeg(const MediaSource& source) {
  if (const auto program = find_program("ffmpeg")) return *program;
  fail(Fault::unsupported,
       "{} is {}, which takes ffmpeg to decode, and there is none on the PATH: install it",
       source.name(), source.format().name);
}

// The source is standard input, so its name never reaches ffmpeg; opening that by a path lets
// ffmpeg seek. Naming the demuxer keeps it from taking the content for a playlist.
Ffmpeg::Options arguments(const MediaSource& source, const Ffmpeg::Options& input,
                          const Ffmpeg::Options& output) {
  const std::string demuxer(source.format().demuxer);
  Ffmpeg::Options all;
  for (const Ffmpeg::Options& part : {{"-nostdin", "-loglevel", "error"},
                                      {"-max_pixels", std::to_string(kMostFramePixels)},
                                      {"-protocol_whitelist", "file"},
                                      {"-format_whitelist", demuxer, "-f", demuxer},
                                      input,
                                      {"-i", "file:/dev/stdin"},
                                      output,
                                      {"pipe:1"}}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

Subprocess::Input input_of(const MediaSource& source) {
  if (source.file().empty()) return source.bytes();
  return source.file();
}

// ffmpeg starts a line with the parts that it comes from, as in "[aac @ 0x55d0] ".
std::string first_complaint(const std::string& errors) {
  std::string line = errors.substr(0, errors.find('\n'));
  while (line.starts_with('[') && line.find("] ") != std::string::npos) {
    line.erase(0, line.find("] ") + 2);
  }
  return line.empty() ? "ffmpeg failed" : "ffmpeg says: " + line;
}

}  // namespace

Ffmpeg::Ffmpeg(const MediaSource& source, const Options& input, const Options& output)
    : source_(source),
      process_(find_ffmpeg(source), arguments(source, input, output), input_of(source)) {}

void Ffmpeg::finish() {
  const auto [succeeded, errors] = process_.finish();
  // After these words from the Matroska and MP4 demuxers, ffmpeg may still report success.
  for (const char* sign : {"ended prematurely", "partial file"}) {
    if (errors.find(sign) != std::string::npos) source_.refuse(kCutShort);
  }
  if (!succeeded) source_.refuse(first_complaint(errors));
}

Tracks tracks_of(const MediaSource& source) {
  Ffmpeg ffmpeg(source, {},
                {"-map", "0:V:0?", "-map", "0:a:0?", "-c", "copy", "-t", "0", "-f", "framecrc"});
  Tracks tracks;
  while (const auto line = ffmpeg.output().read_line()) {
    if (!line->starts_with("#media_type")) continue;
    tracks.video |= line->ends_with("video");
    tracks.sound |= line->ends_with("audio");
  }
  ffmpeg.finish();
  return tracks;
}

}  // namespace quern::codecs
