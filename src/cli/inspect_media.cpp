#include "cli/inspect_media.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/npy_writer.h"
#include "base/terminal.h"
#include "cli/console.h"
#include "media/picture.h"
#include "media/sound.h"
#include "media/video.h"
#include "text/json_writer.h"

namespace quern::cli {
namespace {

/// Decodes a source to its end, writing what `--dump` asks for. Each way adds its keys to `json`
/// and returns the same in words.
class Inspection {
 public:
  Inspection(const MediaSource& source, std::optional<std::string> dump, JsonObject& json)
      : source_(source), dump_(std::move(dump)), json_(json) {
    if (dump_) interrupts_.emplace();  // so that no draft of the file stays behind
  }

  std::string picture() {
    const Picture picture = decode_picture(source_);
    const auto [width, height] = picture.size;
    if (dump_) {
      NpyWriter<uint8_t> file(*dump_, {width, Picture::kChannels}, height);
      write(file, picture.pixels);
      file.commit();
    }
    json_.add("kind", "picture").add("width", width).add("height", height);
    return fmt::format("picture, {} x {} pixels", width, height);
  }

  std::string sound() {
    const auto reader = open_sound(source_);
    std::optional<NpyWriter<float>> file;
    if (dump_) file.emplace(*dump_, std::vector<int64_t>());
    int64_t samples = 0;
    std::vector<float> block(kSampleRate);
    while (const size_t count = reader->read(block)) {
      if (file) write(*file, std::span(block).first(count));
      samples += static_cast<int64_t>(count);
    }
    if (file) file->commit();
    const double seconds = static_cast<double>(samples) / kSampleRate;
    json_.add("kind", "sound").add("samples", samples).add("seconds", seconds);
    return fmt::format("sound, {:.2f} s, {} samples at {} Hz", seconds, samples, kSampleRate);
  }

  std::string video() {
    std::optional<NpyWriter<uint8_t>> file;
    PictureSize size;
    std::vector<double> times;
    decode_video(source_, {}, [&](const Frame& frame) {
      size = frame.picture.size;
      times.push_back(frame.seconds);
      if (!dump_) return;
      if (!file)
        file.emplace(*dump_, std::vector<int64_t>{size.height, size.width, Picture::kChannels});
      write(*file, frame.picture.pixels);
    });
    if (file) file->commit();
    json_.add("kind", "video")
        .add("width", size.width)
        .add("height", size.height)
        .add("frame_seconds", times);
    return fmt::format("video, {} x {} pixels, {} frames sampled up to {:.2f} s", size.width,
                       size.height, times.size(), times.back());
  }

 private:
  template <typename Writer, typename Values>
  void write(Writer& file, const Values& values) {
    file.write(values);
    if (interrupts_->take()) fail(Fault::cancelled, "interrupted");
  }

  const MediaSource& source_;
  std::optional<std::string> dump_;
  JsonObject& json_;
  std::optional<InterruptTrap> interrupts_;
};

// Only chooses whose message a file of unknown content gets.
bool has_media_extension(const std::filesystem::path& path) {
  constexpr std::array kExtensions = {".jpg",  ".jpeg", ".png", ".webp", ".gif", ".wav",
                                      ".flac", ".mp3",  ".ogg", ".m4a",  ".mp4", ".webm"};
  std::string extension = path.extension();
  for (char& letter : extension)
    letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return std::ranges::find(kExtensions, extension) != kExtensions.end();
}

}  // namespace

bool names_media(const InspectCommand& command) {
  const std::filesystem::path path = command.model.name;
  std::error_code ignored;
  if (command.dump_file || std::filesystem::is_fifo(path, ignored)) return true;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  return has_media_extension(path) || recognize_media(MediaSource(path).bytes()) != nullptr;
}

void inspect_media(const InspectCommand& command) {
  const MediaSource source(command.model.name);
  const MediaFormat& format = source.format();
  JsonObject json;
  json.add("path", source.name()).add("format", format.name);
  Inspection inspection(source, command.dump_file, json);
  const std::string words = format.kind == MediaKind::picture ? inspection.picture()
                            : has_video(source)               ? inspection.video()
                                                              : inspection.sound();
  print_line(command.json ? json.text() : fmt::format("{} {}", format.name, words));
}

}  // namespace quern::cli
