#include "media/formats.h"

#include <algorithm>
#include <array>

namespace quern {
namespace {

using namespace std::string_view_literals;
using enum MediaKind;

struct Signature {
  std::string_view pattern;  // a dot stands for any byte
  MediaFormat format;
};

constexpr MediaFormat kMp3{"MP3", sound, Codec::mpg123};
constexpr MediaFormat kAac{"AAC", sound, Codec::ffmpeg, "aac"};
constexpr MediaFormat kQuickTime{"QuickTime", tracks, Codec::ffmpeg, "mov"};

// The first match counts. No demuxer here follows a playlist or a link to another file.
constexpr auto kSignatures = std::to_array<Signature>({
    {"\xff\xd8\xff", {"JPEG", picture, Codec::jpeg}},
    {"\x89PNG", {"PNG", picture, Codec::png}},
    {"RIFF....WEBP", {"WebP", picture, Codec::webp}},
    {"GIF8.a", {"GIF", picture, Codec::gif}},
    {"....ftyphei", {"HEIC", picture}},
    {"....ftyphev", {"HEIC", picture}},
    {"....ftypavi", {"AVIF", picture}},
    {"....ftypm.f1", {"HEIF (HEIC or AVIF)", picture}},
    {"II*\0"sv, {"TIFF", picture}},
    {"MM\0*"sv, {"TIFF", picture}},
    {"BM....\0\0\0\0"sv, {"BMP", picture}},
    {"....JXL ", {"JPEG XL", picture}},
    {"\xff\x0a", {"JPEG XL", picture}},
    {"RIFF....WAVE", {"WAV", sound, Codec::sndfile}},
    {"RF64....WAVE", {"WAV", sound, Codec::sndfile}},
    {"fLaC", {"FLAC", sound, Codec::sndfile}},
    {"OggS........................\x01vorbis", {"Ogg Vorbis", sound, Codec::sndfile}},
    {"OggS........................OpusHead", {"Ogg Opus", sound, Codec::sndfile}},
    {"OggS", {"Ogg", tracks, Codec::ffmpeg, "ogg"}},
    {"FORM....AIF", {"AIFF", sound, Codec::ffmpeg, "aiff"}},
    {"caff", {"CAF", sound, Codec::ffmpeg, "caf"}},
    {"#!AMR", {"AMR", sound, Codec::ffmpeg, "amr"}},
    {"....ftypM4A", {"M4A", tracks, Codec::ffmpeg, "mov"}},
    {"....ftypqt", kQuickTime},
    {"....ftyp", {"MP4", tracks, Codec::ffmpeg, "mov"}},
    {"....moov", kQuickTime},
    {"....wide", kQuickTime},
    {"\x1a\x45\xdf\xa3", {"WebM or Matroska", tracks, Codec::ffmpeg, "matroska"}},
    {"RIFF....AVI ", {"AVI", tracks, Codec::ffmpeg, "avi"}},
});

bool matches(std::span<const uint8_t> bytes, std::string_view pattern) {
  return bytes.size() >= pattern.size() &&
         std::equal(pattern.begin(), pattern.end(), bytes.begin(), [](char wanted, uint8_t byte) {
           return wanted == '.' || static_cast<uint8_t>(wanted) == byte;
         });
}

// MPEG sound has no signature: it starts with a frame's eleven sync bits, version and layer.
const MediaFormat* recognize_frame(std::span<const uint8_t> bytes) {
  if (bytes.size() < 4 || bytes[0] != 0xff || bytes[1] < 0xe0) return nullptr;
  switch ((bytes[1] >> 1) & 3) {
    case 0: return &kAac;
    case 3: return nullptr;  // layer I, which is far rarer than the UTF-16 mark that it resembles
    default: return &kMp3;
  }
}

const MediaFormat* recognize_untagged(std::span<const uint8_t> bytes) {
  for (const Signature& signature : kSignatures) {
    if (matches(bytes, signature.pattern)) return &signature.format;
  }
  return recognize_frame(bytes);
}

}  // namespace

const MediaFormat* recognize_media(std::span<const uint8_t> bytes) {
  if (!matches(bytes, "ID3.......")) return recognize_untagged(bytes);
  // An ID3 tag states its length in four groups of seven bits. Mostly MP3 follows.
  size_t length = 0;
  for (const uint8_t group : bytes.subspan(6, 4)) length = length << 7 | (group & 0x7fU);
  const auto* tagged = recognize_untagged(bytes.subspan(std::min(10 + length, bytes.size())));
  return tagged != nullptr && tagged->kind == sound ? tagged : &kMp3;
}

}  // namespace quern
