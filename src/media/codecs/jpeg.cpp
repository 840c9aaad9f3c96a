// clang-format off: jpeglib.h needs <cstdio>, and jerror.h needs jpeglib.h.
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <cstring>

#include "media/codecs/pictures.h"

namespace quern::codecs {
namespace {

// Encoders write about ten. Each costs a pass over the picture, however few bytes it takes.
constexpr int kMostScans = 100;
constexpr int kExifMarker = JPEG_APP0 + 1;

// Adobe's files store 255 minus each ink, and Pillow takes all files to.
void inks_to_rgb(const uint8_t* cmyk, int width, uint8_t* rgb) {
  for (int x = 0; x < width; ++x, cmyk += 4) {
    for (int c = 0; c < Picture::kChannels; ++c) {
      *rgb++ = static_cast<uint8_t>((cmyk[c] * cmyk[3] + 127) / 255);
    }
  }
}

class JpegDecoder {
 public:
  explicit JpegDecoder(const MediaSource& source) : source_(source) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  StoredPicture decode() {
    attempt([&] { read_header(); });
    const PictureSize size = checked_size(source_, jpeg_.image_width, jpeg_.image_height);
    // Huffman codes spend at least a bit on each block of 8 x 8.
    if (jpeg_.arith_code == FALSE) check_holds(source_, size.area(), 8 * 64);
    StoredPicture stored{{size, std::vector<uint8_t>(size.area() * Picture::kChannels)},
                         orientation()};
    std::vector<uint8_t> inks(jpeg_.num_components == 4 ? size.width * 4 : 0);
    attempt([&] { read_rows(stored.picture, inks); });
    return stored;
  }

 private:
  static JpegDecoder& of(j_common_ptr jpeg) {
    return *static_cast<JpegDecoder*>(jpeg->client_data);
  }

  [[noreturn]] static void on_error(j_common_ptr jpeg) {
    jpeg->err->format_message(jpeg, of(jpeg).message_.data());
    of(jpeg).stop(of(jpeg).ended_ ? kCutShort : of(jpeg).message_.data());
  }

  // libjpeg only warns of lost pixels, and paints them grey. Its other warnings are harmless.
  static void on_message(j_common_ptr jpeg, int /*level*/) {
    switch (jpeg->err->msg_code) {
      case JWRN_JPEG_EOF:
        of(jpeg).ended_ = true;
        if (of(jpeg).needs_end_marker_) on_error(jpeg);
        break;
      case JWRN_HIT_MARKER:
      case JWRN_HUFF_BAD_CODE:
      case JWRN_MUST_RESYNC: on_error(jpeg);
      default: break;
    }
  }

  static void on_progress(j_common_ptr jpeg) {
    if (of(jpeg).jpeg_.input_scan_number > kMostScans) of(jpeg).stop("it has too many scans");
  }

  [[noreturn]] void stop(std::string_view reason) {
    reason_ = reason;
    std::longjmp(jump_, 1);
  }

  template <typename Calls>
  void attempt(const Calls& calls) {
    if (!completes(jump_, calls)) source_.refuse(reason_);
  }

  void read_header() {
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, source_.bytes().data(), source_.bytes().size());
    jpeg_save_markers(&jpeg_, kExifMarker, 0xffff);
    jpeg_read_header(&jpeg_, TRUE);
    // In a single Huffman scan, missing data shows by itself.
    needs_end_marker_ = jpeg_has_multiple_scans(&jpeg_) == TRUE || jpeg_.arith_code == TRUE;
  }

  int orientation() const {
    for (auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      if (marker->data_length > 4 && std::memcmp(marker->data, "Exif", 4) == 0) {
        return exif_orientation({marker->data, marker->data_length});
      }
    }
    return 1;
  }

  // `inks` has room for a row of a CMYK picture, and is empty for any other.
  void read_rows(Picture& picture, std::span<uint8_t> inks) {
    jpeg_.out_color_space = inks.empty() ? JCS_RGB : JCS_CMYK;
    jpeg_start_decompress(&jpeg_);
    for (int y = 0; y < picture.size.height; ++y) {
      uint8_t* row = inks.empty() ? picture.row(y) : inks.data();
      jpeg_read_scanlines(&jpeg_, &row, 1);
      if (!inks.empty()) inks_to_rgb(row, picture.size.width, picture.row(y));
    }
  }

  const MediaSource& source_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = on_progress};
  std::jmp_buf jump_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  std::string_view reason_;
  bool needs_end_marker_ = true;
  bool ended_ = false;
};

}  // namespace

StoredPicture decode_jpeg(const MediaSource& source) {
  return JpegDecoder(source).decode();
}

}  // namespace quern::codecs
