#include "media/source.h"

#include <algorithm>
#include <fstream>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/system.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostPipedBytes = 1'000'000'000;
constexpr size_t kMostResidentBytes = 4 << 20;

std::string read_pipe(const fs::path& path) {
  std::ifstream pipe(path, std::ios::binary);
  if (!pipe) fail(Fault::io, "cannot open {}", path.string());
  std::string bytes;
  for (std::string block(1 << 16, '\0'); pipe;) {
    bytes.append(block, 0, pipe.read(block.data(), std::ssize(block)).gcount());
    if (std::ssize(bytes) > kMostPipedBytes) {
      fail(Fault::bad_input, "{} brings more than {}: save it as a file first", path.string(),
           format_bytes(kMostPipedBytes));
    }
  }
  return bytes;
}

}  // namespace

MediaSource::MediaSource(const fs::path& path) : name_(path.string()) {
  if (std::error_code ignored; fs::is_fifo(path, ignored)) {
    hold(read_pipe(path));
    return;
  }
  const auto mapping = std::make_shared<const MappedFile>(path);
  file_ = path;
  owner_ = mapping;
  bytes_ = mapping->bytes();
}

MediaSource::MediaSource(std::string name, std::string bytes) : name_(std::move(name)) {
  hold(std::move(bytes));
}

void MediaSource::hold(std::string bytes) {
  const auto held = std::make_shared<const std::string>(std::move(bytes));
  owner_ = held;
  bytes_ = {reinterpret_cast<const uint8_t*>(held->data()), held->size()};
}

const MediaFormat& MediaSource::format() const {
  if (bytes_.empty()) fail(Fault::bad_input, "{} is empty", name_);
  const MediaFormat* format = recognize_media(bytes_);
  if (format == nullptr) {
    fail(Fault::bad_input,
         "{} is no picture, sound or video that quern knows: it reads JPEG, PNG, WebP, GIF, WAV, "
         "FLAC, MP3 and Ogg, and with ffmpeg M4A, MP4 and WebM",
         name_);
  }
  if (format->codec == Codec::none) {
    fail(Fault::unsupported, "{} is {}, which quern does not decode: convert it to JPEG or PNG",
         name_, format->name);
  }
  return *format;
}

void MediaSource::refuse(std::string_view reason) const {
  fail(Fault::bad_input, "cannot decode {} as {}: {}", name_, format().name, reason);
}

void MediaSource::refuse_as(std::string_view wanted) const {
  const MediaFormat& actual = format();
  const char* kind = actual.kind == MediaKind::picture ? "a picture"
                     : actual.kind == MediaKind::sound ? "sound"
                                                       : "sound or video";
  fail(Fault::bad_input, "{} is {} ({}), where {} was expected", name_, kind, actual.name, wanted);
}

size_t SourceCursor::read(void* bytes, size_t size) {
  const auto rest = source_.bytes().subspan(position_);
  size = std::min(size, rest.size());
  std::copy_n(rest.data(), size, static_cast<uint8_t*>(bytes));
  position_ += static_cast<int64_t>(size);
  resident_ += size;
  if (resident_ > kMostResidentBytes && !source_.file().empty()) {
    release_mapped_pages(source_.bytes());
    resident_ = 0;
  }
  return size;
}

void SourceCursor::seek(int64_t position) {
  position_ = std::clamp<int64_t>(position, 0, std::ssize(source_.bytes()));
}

}  // namespace quern
