// quern-media PICTURE SOUND: times the host's work on a photograph and a recording, on one thread.
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "base/system.h"
#include "media/mel.h"
#include "media/pauses.h"
#include "media/picture_encoding.h"
#include "media/resize.h"

namespace quern::bench {
namespace {

constexpr int kRuns = 5;
constexpr int kTokenSide = 48;
constexpr int64_t kClipSamples = int64_t{30} * kSampleRate;

// Prints the least processor time that `work` takes.
void report(const std::string& name, const std::function<void()>& work) {
  std::clock_t least = std::numeric_limits<std::clock_t>::max();
  for (int run = 0; run < kRuns; ++run) {
    const std::clock_t start = std::clock();
    work();
    least = std::min(least, std::clock() - start);
  }
  fmt::print("{:8.1f} ms  {}\n", 1e3 * static_cast<double>(least) / CLOCKS_PER_SEC, name);
}

void time_sound(const MediaSource& source) {
  report("decode, resample and split", [&] {
    PauseSplitter splitter(open_sound(source), kClipSamples);
    while (!splitter.next().empty()) {
    }
  });
  fmt::print("{:8.1f} MB  peak memory\n", static_cast<double>(peak_host_memory()) / 1e6);
  std::vector<float> clip(kClipSamples);
  open_sound(source)->read(clip);
  report("mel features of 30 s", [&] { log_mel(clip); });
}

void time_picture(const MediaSource& source) {
  Picture picture;
  report("decode", [&] { picture = decode_picture(source); });
  for (const int tokens : {280, 1120}) {
    const PictureSize size = size_for_budget(picture.size, tokens, kTokenSide);
    report(fmt::format("resize for {} tokens", tokens), [&] { resize(picture, size); });
  }
  const Picture square = resize(picture, {1024, 1024});
  for (const auto& [name, format] : {std::pair{"PNG", PictureFormat::png},
                                     {"JPEG", PictureFormat::jpeg},
                                     {"WebP", PictureFormat::webp}}) {
    const PictureEncoding encoding{.format = format, .threads = 1};
    const double megabytes = static_cast<double>(encode_picture(square, encoding).size()) / 1e6;
    report(fmt::format("write 1024 x 1024 as {} of {:.2f} MB", name, megabytes),
           [&] { encode_picture(square, encoding); });
  }
}

}  // namespace
}  // namespace quern::bench

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("usage: quern-media PICTURE SOUND\n", stderr);
    return 2;
  }
  // Sound comes first, so that the peak of memory is its own.
  quern::bench::time_sound(quern::MediaSource(argv[2]));
  quern::bench::time_picture(quern::MediaSource(argv[1]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
