#include "media/picture_encoding.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "support/errors.h"

namespace quern::testing {
namespace {

using namespace std::string_literals;
using ::testing::HasSubstr;

// Waves under `grain` levels of noise. Their direction changes down the picture, so that every PNG
// filter is the best for some rows.
Picture photograph(PictureSize size, int grain) {
  Picture picture{size, std::vector<uint8_t>(size.area() * Picture::kChannels)};
  std::minstd_rand random(size.width);
  uint8_t* out = picture.pixels.data();
  for (int y = 0; y < size.height; ++y) {
    const double across = y / 16 % 3 == 0 ? 0 : 0.1;
    const double down = y / 16 % 3 == 1 ? 0 : 0.07;
    for (int x = 0; x < size.width; ++x) {
      for (int c = 0; c < Picture::kChannels; ++c) {
        const auto wave = static_cast<int>(120 + 90 * std::sin(across * x + down * y + c));
        *out++ = wave + random() % grain;
      }
    }
  }
  return picture;
}

Picture decoded(const std::string& bytes) {
  return decode_picture(MediaSource("encoded", bytes));
}

double psnr(const Picture& a, const Picture& b) {
  double squares = 0;
  for (size_t i = 0; i < a.pixels.size(); ++i) squares += std::pow(a.pixels[i] - b.pixels.at(i), 2);
  return 10 * std::log10(255.0 * 255 * static_cast<double>(a.pixels.size()) / squares);
}

TEST(PictureEncoding, PngKeepsEveryPixelAndHasTheSameBytesOnAnyThreads) {
  for (const PictureSize size : {PictureSize{1, 1}, {1, 700}, {20'000, 3}, {333, 250}, {512, 64}}) {
    for (const int grain : {1, 6, 256}) {
      const Picture picture = photograph(size, grain);
      const std::string png = encode_picture(picture, {.threads = 1});
      EXPECT_EQ(decoded(png).size, size);
      EXPECT_TRUE(decoded(png).pixels == picture.pixels) << size.width << " " << grain;
      EXPECT_TRUE(encode_picture(picture, {.threads = 7}) == png);
    }
  }
}

TEST(PictureEncoding, PngCompresses) {
  const Picture grainy = photograph({400, 300}, 4);
  EXPECT_LT(encode_picture(grainy).size(), grainy.pixels.size() / 2);
  const Picture flat{{400, 300}, std::vector<uint8_t>(grainy.pixels.size(), 77)};
  EXPECT_LT(encode_picture(flat).size(), flat.pixels.size() / 100);
}

TEST(PictureEncoding, PngCarriesNotesBeforeItsPixels) {
  const Picture picture = photograph({8, 8}, 4);
  const std::string png =
      encode_picture(picture, {.notes = {{"prompt", "水车 at dawn"}, {"a", ""}}});
  EXPECT_THAT(png.substr(0, png.find("IDAT")),
              ::testing::AllOf(HasSubstr("\0\0\0\x19iTXtprompt\0\0\0\0\0水车 at dawn"s),
                               HasSubstr("\0\0\0\x06iTXta\0\0\0\0\0"s)));
  EXPECT_EQ(decoded(png).pixels, picture.pixels);
  for (const std::string& keyword : {""s, "clé"s, std::string(80, 'k')}) {
    EXPECT_THAT(error_of([&] { encode_picture(picture, {.notes = {{keyword, "x"}}}); }),
                HasSubstr("keyword"));
  }
}

TEST(PictureEncoding, LossyFormatsTradeSizeForQuality) {
  const Picture picture = photograph({211, 150}, 4);
  for (const PictureFormat format : {PictureFormat::jpeg, PictureFormat::webp}) {
    const std::string fine = encode_picture(picture, {.format = format});
    const std::string coarse = encode_picture(picture, {.format = format, .quality = 0});
    EXPECT_EQ(MediaSource("encoded", fine).format().codec,
              format == PictureFormat::jpeg ? Codec::jpeg : Codec::webp);
    EXPECT_GT(psnr(picture, decoded(fine)), 28);
    EXPECT_LT(psnr(picture, decoded(coarse)), psnr(picture, decoded(fine)) - 3);
    EXPECT_LT(coarse.size(), fine.size() / 2);
  }
  EXPECT_EQ(decoded(encode_picture(picture, {PictureFormat::webp, 100})).pixels, picture.pixels);
}

TEST(PictureEncoding, RefusesWhatAFormatCannotHold) {
  const Picture wide = photograph({kLongestSide, 1}, 1);
  EXPECT_THAT(error_of([&] { encode_picture(wide, {PictureFormat::webp}); }), HasSubstr("16383"));
  EXPECT_THAT(error_of([&] { encode_picture(wide, {PictureFormat::jpeg}); }), HasSubstr("65500"));
  EXPECT_THAT(error_of([&] { encode_picture(wide, {.quality = 101}); }), HasSubstr("0 to 100"));
  EXPECT_THAT(error_of([] { encode_picture({}); }), HasSubstr("not a picture"));
}

TEST(PictureEncoding, KnowsFormatsByNameOrExtension) {
  EXPECT_EQ(picture_format_named("png"), PictureFormat::png);
  EXPECT_EQ(picture_format_named(".JPG"), PictureFormat::jpeg);
  EXPECT_EQ(picture_format_named("jpeg"), PictureFormat::jpeg);
  EXPECT_EQ(picture_format_named(".webp"), PictureFormat::webp);
  EXPECT_EQ(picture_format_named(".gif"), std::nullopt);
  EXPECT_EQ(picture_format_named(""), std::nullopt);
}

}  // namespace
}  // namespace quern::testing
