// WAV, FLAC and Ogg. libsndfile takes a file that is cut short for a shorter recording, so the
// containers' lengths are checked here.
#include <sndfile.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <numeric>
#include <optional>
#include <vector>

#include "base/numeric.h"
#include "media/codecs/sounds.h"

namespace quern::codecs {
namespace {

bool has_tag(std::span<const uint8_t> bytes, size_t at, const char* tag) {
  return at + 4 <= bytes.size() && std::memcmp(&bytes[at], tag, 4) == 0;
}

// What programs write for a length when they write to a pipe: 0, all ones, or about 2 GiB.
bool is_placeholder(uint32_t length) {
  return length == 0 || length == UINT32_MAX || (length >= 0x7fff0000 && length <= 0x80000000);
}

// Returns the position of the samples' length, if that is only a placeholder.
std::optional<int64_t> check_wav(const MediaSource& source) {
  const auto bytes = source.bytes();
  size_t at = 12;
  while (at + 8 <= bytes.size() && !has_tag(bytes, at, "data")) {
    at += 8 + round_up<size_t>(read_as<uint32_t>(&bytes[at + 4]), 2);
  }
  if (at + 8 > bytes.size()) source.refuse(kCutShort);
  const size_t rest = bytes.size() - at - 8;
  if (has_tag(bytes, 12, "ds64") && at >= 36) {  // RF64 has its lengths here, in 64 bits
    if (read_as<uint64_t>(&bytes[28]) > rest) source.refuse(kCutShort);
    return std::nullopt;
  }
  if (rest > UINT32_MAX) source.refuse("it is beyond WAV's 4 GiB: convert it to FLAC");
  const auto length = read_as<uint32_t>(&bytes[at + 4]);
  const bool only_tags_follow = has_tag(bytes, at + 8, "LIST");
  if (is_placeholder(length) && !only_tags_follow) return at + 4;
  if (length > rest) source.refuse(kCutShort);
  return std::nullopt;
}

// Many recorders never mark the last page as such, so only a partial page shows a cut.
void check_ogg(const MediaSource& source) {
  constexpr uint8_t kFirstPage = 2;
  SourceCursor cursor(source);
  std::array<uint8_t, 27> header{};
  std::vector<uint8_t> part;
  const auto read_part = [&](size_t size) {
    part.resize(size);
    if (cursor.read(part.data(), size) < size) source.refuse(kCutShort);
  };
  for (int64_t page = 0; has_tag(source.bytes(), cursor.position(), "OggS"); ++page) {
    if (cursor.read(header.data(), header.size()) < header.size()) source.refuse(kCutShort);
    if (page > 0 && (header[5] & kFirstPage) != 0) {
      source.refuse("it holds several streams: convert it to one");
    }
    read_part(header.back());  // the lengths of the page's segments
    read_part(std::accumulate(part.begin(), part.end(), size_t{0}));
  }
}

class SndfileDecoder final : public SoundDecoder {
 public:
  explicit SndfileDecoder(const MediaSource& source) : source_(source), cursor_(source) {
    if (has_tag(source.bytes(), 8, "WAVE")) placeholder_ = check_wav(source);
    if (has_tag(source.bytes(), 0, "OggS")) check_ogg(source);
    SF_VIRTUAL_IO io{on_size, on_seek, on_read, nullptr, on_tell};
    static std::mutex opening;  // libsndfile keeps the cause of a failure to open in a global
    const std::scoped_lock lock(opening);
    file_.reset(sf_open_virtual(&io, SFM_READ, &info_, this));
    if (!file_) source.refuse(sf_strerror(nullptr));
  }

  SoundLayout layout() const override { return {info_.samplerate, info_.channels}; }

  size_t read(std::span<float> interleaved) override {
    const sf_count_t frames =
        sf_readf_float(file_.get(), interleaved.data(), std::ssize(interleaved) / info_.channels);
    frames_read_ += frames;
    const bool ended_early = frames == 0 && frames_read_ < info_.frames && info_.frames != kUnknown;
    if (ended_early || sf_error(file_.get()) != SF_ERR_NO_ERROR) {
      source_.refuse("it is cut short or damaged");
    }
    return frames;
  }

 private:
  static constexpr sf_count_t kUnknown = SF_COUNT_MAX;

  static SndfileDecoder& of(void* self) { return *static_cast<SndfileDecoder*>(self); }
  static sf_count_t on_size(void* self) { return std::ssize(of(self).source_.bytes()); }
  static sf_count_t on_tell(void* self) { return of(self).cursor_.position(); }

  static sf_count_t on_seek(sf_count_t offset, int whence, void* self) {
    if (whence != SEEK_SET) offset += whence == SEEK_CUR ? on_tell(self) : on_size(self);
    of(self).cursor_.seek(offset);
    return on_tell(self);
  }

  static sf_count_t on_read(void* bytes, sf_count_t size, void* self) {
    const int64_t start = on_tell(self);
    const auto count = static_cast<sf_count_t>(of(self).cursor_.read(bytes, size));
    // Given all ones for a length, libsndfile reads to the end of the file.
    if (const auto field = of(self).placeholder_) {
      for (int64_t at = std::max(*field, start); at < std::min(*field + 4, start + count); ++at) {
        static_cast<uint8_t*>(bytes)[at - start] = 0xff;
      }
    }
    return count;
  }

  const MediaSource& source_;
  SourceCursor cursor_;
  std::optional<int64_t> placeholder_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> file_{nullptr, sf_close};
  sf_count_t frames_read_ = 0;
};

}  // namespace

std::unique_ptr<SoundDecoder> open_with_sndfile(const MediaSource& source) {
  return std::make_unique<SndfileDecoder>(source);
}

}  // namespace quern::codecs
