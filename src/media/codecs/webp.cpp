#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>
#include <utility>

#include "media/codecs/pictures.h"

namespace quern::codecs {
namespace {

int orientation_of(const WebPDemuxer* file) {
  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(file, "EXIF", 1, &exif) == 0) return 1;
  const int orientation = exif_orientation({exif.chunk.bytes, exif.chunk.size});
  WebPDemuxReleaseChunkIterator(&exif);
  return orientation;
}

// The first frame of an animation may cover only part of the canvas.
bool draw_first_frame(const WebPDemuxer* file, int width, std::span<uint8_t> rgba) {
  WebPIterator frame;
  if (WebPDemuxGetFrame(file, 1, &frame) == 0) return false;
  const auto corner = rgba.subspan((int64_t{frame.y_offset} * width + frame.x_offset) * 4);
  const bool drawn = WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size, corner.data(),
                                        corner.size(), width * 4) != nullptr;
  WebPDemuxReleaseIterator(&frame);
  return drawn;
}

}  // namespace

StoredPicture decode_webp(const MediaSource& source) {
  const WebPData data{source.bytes().data(), source.bytes().size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> file(WebPDemux(&data),
                                                                      WebPDemuxDelete);
  if (!file) source.refuse("it is cut short or damaged");
  const PictureSize size = checked_size(source, WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH),
                                        WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT));
  std::vector<uint8_t> rgba(size.area() * 4);
  if (!draw_first_frame(file.get(), size.width, rgba)) source.refuse("its pixels are damaged");
  return {on_white(size, std::move(rgba)), orientation_of(file.get())};
}

}  // namespace quern::codecs
