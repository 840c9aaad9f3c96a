#include <png.h>

#include <new>
#include <string>
#include <utility>

#include "media/codecs/pictures.h"

namespace quern::codecs {
namespace {

constexpr int kBestDeflateRatio = 1032;

class PngDecoder {
 public:
  explicit PngDecoder(const MediaSource& source)
      : source_(source),
        cursor_(source),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp, const char* /*warning*/) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;

  StoredPicture decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    attempt([&] { read_header(); });
    const PictureSize size =
        checked_size(source_, png_get_image_width(png_, info_), png_get_image_height(png_, info_));
    check_holds(source_, row_bytes() * size.height, kBestDeflateRatio);
    attempt([&] { ask_for_rgb(); });
    std::vector<uint8_t> pixels(row_bytes() * size.height);
    attempt([&] { read_rows(pixels.data(), size.height); });
    const bool has_alpha = png_get_channels(png_, info_) == 4;
    return {has_alpha ? on_white(size, std::move(pixels)) : Picture{size, std::move(pixels)},
            orientation()};
  }

 private:
  [[noreturn]] static void on_error(png_structp png, const char* message) {
    auto& decoder = *static_cast<PngDecoder*>(png_get_error_ptr(png));
    decoder.reason_ = message;
    std::longjmp(decoder.jump_, 1);
  }

  static void on_read(png_structp png, uint8_t* bytes, size_t size) {
    auto& cursor = *static_cast<SourceCursor*>(png_get_io_ptr(png));
    if (cursor.read(bytes, size) < size) png_error(png, kCutShort);
  }

  template <typename Calls>
  void attempt(const Calls& calls) {
    if (!completes(jump_, calls)) source_.refuse(reason_);
  }

  int64_t row_bytes() const { return static_cast<int64_t>(png_get_rowbytes(png_, info_)); }

  void read_header() {
    png_set_read_fn(png_, &cursor_, on_read);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // ours have a better message
    // Texts and colour profiles go unused, and can inflate to any size.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<const uint8_t*>("eXIf"), 1);
    png_read_info(png_, info_);
  }

  // Eight bits a channel, with alpha if anything is transparent.
  void ask_for_rgb() {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    passes_ = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
  }

  void read_rows(uint8_t* pixels, int height) {
    for (int pass = 0; pass < passes_; ++pass) {
      for (int y = 0; y < height; ++y) png_read_row(png_, pixels + y * row_bytes(), nullptr);
    }
  }

  int orientation() {
    // EXIF data may follow the pixels. They are complete, so a fault after them does no harm.
    completes(jump_, [&] { png_read_end(png_, info_); });
    png_uint_32 size = 0;
    uint8_t* exif = nullptr;
    return png_get_eXIf_1(png_, info_, &size, &exif) != 0 ? exif_orientation({exif, size}) : 1;
  }

  const MediaSource& source_;
  SourceCursor cursor_;
  std::jmp_buf jump_{};
  std::string reason_;
  png_structp png_;
  png_infop info_;
  int passes_ = 1;
};

}  // namespace

StoredPicture decode_png(const MediaSource& source) {
  return PngDecoder(source).decode();
}

}  // namespace quern::codecs
