// libpng compresses on one thread. Here strips of rows are filtered and deflated side by side, each
// into an IDAT chunk that ends on a byte boundary, so that together they form one zlib stream.
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <memory>
#include <new>
#include <vector>

#include "base/error.h"
#include "base/numeric.h"
#include "base/threads.h"
#include "media/codecs/picture_writers.h"

namespace quern::codecs {
namespace {

using namespace std::string_view_literals;

constexpr int64_t kStripBytes = 48 << 10;
constexpr size_t kLongestKeyword = 79;

std::string big_endian(uint32_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16),
          static_cast<char>(value >> 8), static_cast<char>(value)};
}

std::string chunk(std::string_view type, std::string_view data) {
  std::string bytes = big_endian(data.size()).append(type).append(data);
  const auto* checked = reinterpret_cast<const uint8_t*>(bytes.data()) + sizeof(uint32_t);
  return bytes += big_endian(crc32_z(0, checked, type.size() + data.size()));
}

std::string note_chunk(const PictureNote& note) {
  const auto printable = [](char c) { return c >= ' ' && c <= '~'; };
  if (note.keyword.empty() || note.keyword.size() > kLongestKeyword ||
      !std::ranges::all_of(note.keyword, printable)) {
    fail(Fault::usage, "the PNG keyword {:?} is not 1 to {} printable ASCII characters",
         note.keyword, kLongestKeyword);
  }
  // The zeros end the keyword, ask for no compression, and leave out a language and a translation.
  return chunk("iTXt", std::string(note.keyword).append(5, '\0').append(note.text));
}

enum class Predictor : uint8_t { left = 1, up, average, paeth };  // PNG's filter types

template <Predictor kPredictor>
int predict(int16_t left, int16_t up, int16_t corner) {
  if (kPredictor == Predictor::left) return left;
  if (kPredictor == Predictor::up) return up;
  if (kPredictor == Predictor::average) return (left + up) / 2;
  const auto from_left = static_cast<int16_t>(std::abs(up - corner));
  const auto from_up = static_cast<int16_t>(std::abs(left - corner));
  const auto from_corner = static_cast<int16_t>(std::abs(left + up - 2 * corner));
  const int16_t other = from_up <= from_corner ? up : corner;
  return from_left <= std::min(from_up, from_corner) ? left : other;
}

// Writes the filter type and the residues of `bytes` bytes, and gives the sum of their magnitudes.
template <Predictor kPredictor>
uint32_t filter(const uint8_t* row, const uint8_t* above, int64_t bytes, uint8_t* __restrict out) {
  constexpr int kPixel = Picture::kChannels;
  *out++ = static_cast<uint8_t>(kPredictor);
  for (int i = 0; i < kPixel; ++i) out[i] = row[i] - predict<kPredictor>(0, above[i], 0);
  for (int64_t i = kPixel; i < bytes; ++i) {
    out[i] = row[i] - predict<kPredictor>(row[i - kPixel], above[i], above[i - kPixel]);
  }
  uint32_t sum = 0;
  for (int64_t i = 0; i < bytes; ++i) sum += std::abs((out[i] ^ 0x80) - 0x80);
  return sum;
}

// Rows `first` to `end`, each under the filter that leaves the least.
std::vector<uint8_t> filter_rows(const Picture& picture, int64_t first, int64_t end) {
  constexpr std::array kFilters{filter<Predictor::left>, filter<Predictor::up>,
                                filter<Predictor::average>, filter<Predictor::paeth>};
  const int64_t bytes = picture.row_bytes();
  const std::vector<uint8_t> black(bytes);
  std::vector<uint8_t> filtered((end - first) * (bytes + 1));
  std::vector<uint8_t> trial(bytes + 1);
  for (int64_t y = first; y < end; ++y) {
    const uint8_t* above = y > 0 ? picture.row(y - 1) : black.data();
    uint32_t least = std::numeric_limits<uint32_t>::max();
    for (const auto apply : kFilters) {
      const uint32_t sum = apply(picture.row(y), above, bytes, trial.data());
      if (sum >= least) continue;
      least = sum;
      std::ranges::copy(trial, filtered.data() + (y - first) * (bytes + 1));
    }
  }
  return filtered;
}

// A photograph's residues hardly repeat but in runs, so the search for matches is left out.
std::string deflated(std::span<uint8_t> bytes, bool last) {
  constexpr int kMemoryLevel = 8;
  constexpr int kFlushBytes = 16;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, kMemoryLevel, Z_RLE) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> ended(&stream, deflateEnd);
  std::string packed(deflateBound(&stream, bytes.size()) + kFlushBytes, '\0');
  stream.next_in = bytes.data();
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<uint8_t*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, last ? Z_FINISH : Z_SYNC_FLUSH);
  if (stream.avail_out == 0) fail(Fault::internal, "zlib wrote more than its own bound");
  packed.resize(stream.total_out);
  return packed;
}

struct Strip {
  std::string chunk;
  int64_t filtered_bytes = 0;
  uint32_t adler = 0;  // of the filtered bytes
};

std::vector<Strip> compress_strips(const Picture& picture, int threads) {
  const int64_t height = picture.size.height;
  const int64_t rows = ceil_div(kStripBytes, picture.row_bytes());
  std::vector<Strip> strips(ceil_div(height, rows));
  parallel_for(threads, std::ssize(strips), [&](int64_t index, int /*thread*/) {
    const int64_t end = std::min((index + 1) * rows, height);
    std::vector<uint8_t> filtered = filter_rows(picture, index * rows, end);
    strips[index] = {chunk("IDAT", deflated(filtered, end == height)), std::ssize(filtered),
                     static_cast<uint32_t>(adler32_z(1, filtered.data(), filtered.size()))};
  });
  return strips;
}

}  // namespace

std::string encode_png(const Picture& picture, std::span<const PictureNote> notes, int threads) {
  constexpr std::string_view kRgbOfEightBits = "\x08\x02\0\0\0"sv;
  constexpr std::string_view kZlibHeader = "\x78\x01";
  std::string file = "\x89PNG\r\n\x1a\n";
  file.reserve(picture.pixels.size());
  file += chunk("IHDR", big_endian(picture.size.width) +
                            big_endian(picture.size.height).append(kRgbOfEightBits));
  for (const PictureNote& note : notes) file += note_chunk(note);
  file += chunk("IDAT", kZlibHeader);
  uint32_t adler = 1;
  for (const Strip& strip : compress_strips(picture, threads)) {
    file += strip.chunk;
    adler = adler32_combine(adler, strip.adler, strip.filtered_bytes);
  }
  file += chunk("IDAT", big_endian(adler));
  file += chunk("IEND", "");
  return file;
}

}  // namespace quern::codecs
