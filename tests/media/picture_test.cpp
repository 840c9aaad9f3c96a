#include "media/picture.h"

#include <zlib.h>

#include <random>

#include "media/fixtures.h"
#include "media/resize.h"

namespace quern::testing {
namespace {

using namespace std::string_literals;

constexpr int kTokenSide = 48;

PictureSize size_of(const json& pair) {
  return {pair.at(0), pair.at(1)};
}

void expect_recorded(const Picture& picture, const json& expected) {
  EXPECT_EQ(picture.size, size_of(expected.at("size")));
  EXPECT_EQ(crc32_z(0, picture.pixels.data(), picture.pixels.size()), expected.at("crc32"));
}

std::string refusal_of(const std::string& bytes) {
  return error_of([&] { decode_picture(upload(bytes)); });
}

Picture pattern(PictureSize size) {
  Picture picture{size, std::vector<uint8_t>(size.area() * 3)};
  uint8_t* out = picture.pixels.data();
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      for (int c = 0; c < 3; ++c) *out++ = (x * x / 7 + y * y / 5 + x * y / 3 + 85 * c) % 256;
    }
  }
  return picture;
}

std::string big_endian(uint32_t value, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> 8 * bytes);
  return text;
}

std::string png_claiming(uint32_t width, uint32_t height) {
  std::string png = read_file(kPictures / "rgb-8.png");
  png.replace(16, 8, big_endian(width, 4) + big_endian(height, 4));
  return png.replace(29, 4, big_endian(crc32(0, reinterpret_cast<uint8_t*>(&png[12]), 17), 4));
}

std::string jpeg_claiming(uint32_t side) {
  std::string jpeg = read_file(kPictures / "grey.jpg");
  return jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, big_endian(side, 2) + big_endian(side, 2));
}

TEST(Pictures, DecodeToTheReferencesBytes) {
  const json files = expected_in(kPictures, "files");
  for (const auto& [name, expected] : files.items()) {
    SCOPED_TRACE(name);
    expect_recorded(decode_picture(MediaSource(kPictures / name)), expected);
    expect_recorded(decode_picture(upload(read_file(kPictures / name))), expected);
  }
}

TEST(Pictures, CutAnywhereAreRefusedOrStillWhole) {
  for (const char* name : {"orientation-1.jpg", "progressive.jpg", "rgba-8.png", "lossy-alpha.webp",
                           "interlaced.gif"}) {
    const std::string file = read_file(kPictures / name);
    const Picture whole = decode_picture(upload(file));
    for (size_t size = 0; size < file.size(); ++size) {
      try {
        ASSERT_EQ(decode_picture(upload(file.substr(0, size))).pixels, whole.pixels)
            << name << size;
      } catch (const Error& error) {
        ASSERT_THAT(error.what(), HasSubstr(size > 12 ? "cut short" : "upload")) << name << size;
      }
    }
  }
}

TEST(Pictures, HarmlessFaultsInAJpegAreIgnored) {
  std::string jpeg = read_file(kPictures / "grey.jpg");
  const Picture clean = decode_picture(upload(jpeg));
  EXPECT_EQ(decode_picture(upload(jpeg + "a phone's trailer")).pixels, clean.pixels);
  EXPECT_EQ(decode_picture(upload(jpeg.substr(0, jpeg.size() - 2))).pixels, clean.pixels);
  EXPECT_EQ(decode_picture(upload(jpeg.insert(jpeg.find("\xff\xc0"), "pad"))).pixels, clean.pixels);
}

TEST(Pictures, ChangedBytesGiveAPictureOrAnErrorAndPrintNothing) {
  const json files = expected_in(kPictures, "files");
  ::testing::internal::CaptureStderr();
  for (const auto& [name, expected] : files.items()) {
    std::mt19937 random(expected.at("crc32").get<uint32_t>());
    for (int round = 0; round < 30; ++round) {
      std::string file = read_file(kPictures / name);
      file[random() % file.size()] ^= static_cast<char>(1 << random() % 8);
      EXPECT_THAT(refusal_of(file), ::testing::AnyOf("(no error)", HasSubstr("upload"))) << name;
    }
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

TEST(Pictures, RefusalsGiveTheCause) {
  std::string many_scans = read_file(kPictures / "progressive.jpg");
  const size_t scan = many_scans.find("\xff\xda");
  const std::string first_scan = many_scans.substr(scan, many_scans.find("\xff\xc4", scan) - scan);
  for (int i = 0; i < 100; ++i) many_scans.insert(scan, first_scan);
  const std::string huge_gif =
      read_file(kPictures / "interlaced.gif").replace(6, 4, "\xff\xff\xff\xff");

  const std::vector<std::pair<std::string, const char*>> cases = {
      {"", "upload is empty"},
      {"<!DOCTYPE html><title>404</title>", "upload is no picture, sound or video"},
      {"\xff\xfeh\0i\0"s, "upload is no picture, sound or video"},
      {"\0\0\0\30ftypheic\0\0\0\0mif1heic"s, "upload is HEIC, which quern does not decode"},
      {"\0\0\0\30ftypavif\0\0\0\0mif1avif"s, "upload is AVIF, which quern does not decode"},
      {read_file(kClips / "u8.wav"), "upload is sound (WAV), where a picture was expected"},
      {read_file(kClips / "slow.mp4"), "(MP4), where a picture was expected"},
      {png_claiming(2'000'000'000, 2'000'000'000), "2000000000 x 2000000000 pixels, and the limit"},
      {png_claiming(65'536, 1), "65535 on a side"},
      {png_claiming(15'000, 15'000), "cannot decode upload as PNG: it is cut short"},
      {jpeg_claiming(60'000), "60000 x 60000 pixels, and the limit is 250 million"},
      {jpeg_claiming(15'000), "cannot decode upload as JPEG: it is cut short"},
      {huge_gif, "65535 x 65535 pixels, and the limit"},
      {many_scans, "too many scans"}};
  for (const auto& [bytes, cause] : cases) EXPECT_THAT(refusal_of(bytes), HasSubstr(cause));
}

// Among them: small pictures are enlarged, and the token count follows the shape.
TEST(Resizing, SizesAreTheReferencesAtEveryBudget) {
  for (const json& row : expected_in(kPictures, "sizes")) {
    EXPECT_EQ(size_for_budget(size_of(row.at(0)), row.at(1), kTokenSide), size_of(row.at(2)))
        << row;
  }
}

TEST(Resizing, GivesTheReferencesBytes) {
  for (const json& row : expected_in(kPictures, "resized")) {
    SCOPED_TRACE(row.dump());
    const Picture picture = pattern(size_of(row.at("from")));
    expect_recorded(resize(picture, size_for_budget(picture.size, row.at("budget"), kTokenSide)),
                    row);
  }
}

}  // namespace
}  // namespace quern::testing
