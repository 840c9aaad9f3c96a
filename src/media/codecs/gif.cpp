#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "media/codecs/pictures.h"

namespace quern::codecs {
namespace {

// A code of twelve bits stands for at most 4096 pixels.
constexpr int kMostPixelsPerByte = 4096;

using Colour = std::array<uint8_t, Picture::kChannels>;
using Palette = std::array<Colour, 256>;

struct Pass {
  int first_row;
  int step;
};
constexpr auto kInOrder = std::to_array<Pass>({{0, 1}});
constexpr auto kInterlaced = std::to_array<Pass>({{0, 8}, {4, 8}, {2, 4}, {1, 2}});

class GifDecoder {
 public:
  explicit GifDecoder(const MediaSource& source) : source_(source), cursor_(source) {
    int error = 0;
    gif_.reset(DGifOpen(&cursor_, on_read, &error));
    if (!gif_) refuse(error);
  }

  Picture decode() {
    find_first_frame();
    const GifImageDesc& frame = gif_->Image;
    const PictureSize size = checked_size(source_, std::max(gif_->SWidth, frame.Left + frame.Width),
                                          std::max(gif_->SHeight, frame.Top + frame.Height));
    check_holds(source_, checked_size(source_, frame.Width, frame.Height).area(),
                kMostPixelsPerByte);
    Picture picture{size, std::vector<uint8_t>(size.area() * Picture::kChannels, 255)};
    draw_frame(picture);
    return picture;
  }

 private:
  struct Close {
    void operator()(GifFileType* gif) const { DGifCloseFile(gif, nullptr); }
  };

  static int on_read(GifFileType* gif, uint8_t* bytes, int size) {
    return static_cast<int>(static_cast<SourceCursor*>(gif->UserData)->read(bytes, size));
  }

  [[noreturn]] void refuse(int error) const {
    if (cursor_.position() == std::ssize(source_.bytes())) source_.refuse(kCutShort);
    const char* reason = GifErrorString(error);
    source_.refuse(reason != nullptr ? reason : "it is damaged");
  }

  void check(int status) const {
    if (status == GIF_ERROR) refuse(gif_->Error);
  }

  void find_first_frame() {
    for (GifRecordType record{}; record != IMAGE_DESC_RECORD_TYPE;) {
      check(DGifGetRecordType(gif_.get(), &record));
      if (record == TERMINATE_RECORD_TYPE) source_.refuse("it has no frame");
      if (record == EXTENSION_RECORD_TYPE) read_extension();
    }
    check(DGifGetImageDesc(gif_.get()));
  }

  void read_extension() {
    int code = 0;
    uint8_t* block = nullptr;  // its length, then its bytes
    check(DGifGetExtension(gif_.get(), &code, &block));
    if (GraphicsControlBlock control; code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
                                      DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    while (block != nullptr) check(DGifGetExtensionNext(gif_.get(), &block));
  }

  Palette palette() const {
    const auto* map = gif_->Image.ColorMap != nullptr ? gif_->Image.ColorMap : gif_->SColorMap;
    if (map == nullptr) source_.refuse("it has no palette");
    Palette colours{};
    for (int i = 0; i < map->ColorCount; ++i) {
      colours[i] = {map->Colors[i].Red, map->Colors[i].Green, map->Colors[i].Blue};
    }
    if (transparent_ != NO_TRANSPARENT_COLOR) colours[transparent_] = {255, 255, 255};
    return colours;
  }

  void draw_frame(Picture& picture) {
    const GifImageDesc& frame = gif_->Image;
    const Palette colours = palette();
    std::vector<uint8_t> indices(frame.Width);
    using Passes = std::span<const Pass>;
    for (const Pass pass : frame.Interlace ? Passes(kInterlaced) : Passes(kInOrder)) {
      for (int y = pass.first_row; y < frame.Height; y += pass.step) {
        check(DGifGetLine(gif_.get(), indices.data(), frame.Width));
        uint8_t* out = picture.row(frame.Top + y) + frame.Left * Picture::kChannels;
        for (const uint8_t index : indices) out = std::ranges::copy(colours[index], out).out;
      }
    }
  }

  const MediaSource& source_;
  SourceCursor cursor_;
  std::unique_ptr<GifFileType, Close> gif_;
  int transparent_ = NO_TRANSPARENT_COLOR;
};

}  // namespace

StoredPicture decode_gif(const MediaSource& source) {
  return {GifDecoder(source).decode()};
}

}  // namespace quern::codecs
