#include "media/pauses.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"

namespace quern {
namespace {

// Longer than the silence inside a word, as before a "p".
constexpr size_t kPause = kSampleRate * 3 / 10;
// What a cut leaves for the next piece at the least.
constexpr size_t kShortestRest = kSampleRate;

// The middle, from `first` to `last`, of the quietest stretch of kPause samples. Of equally quiet
// ones it takes the latest.
size_t quietest_point(std::span<const float> samples, size_t first, size_t last) {
  std::vector<double> energy_before(samples.size() + 1);
  for (size_t i = 0; i < samples.size(); ++i) {
    energy_before[i + 1] = energy_before[i] + double{samples[i]} * samples[i];
  }
  size_t best = last;
  double least = std::numeric_limits<double>::infinity();
  for (size_t point = first; point <= last; ++point) {
    const double energy = energy_before[point + kPause / 2] - energy_before[point - kPause / 2];
    if (energy <= least) {
      least = energy;
      best = point;
    }
  }
  return best;
}

}  // namespace

PauseSplitter::PauseSplitter(std::unique_ptr<SoundReader> reader, int64_t longest)
    : reader_(std::move(reader)), longest_(longest) {
  if (std::cmp_less(longest, 2 * kShortestRest)) {
    fail(Fault::usage, "cannot cut sound into pieces of {} samples: they need at least {}", longest,
         2 * kShortestRest);
  }
}

std::vector<float> PauseSplitter::next() {
  const size_t held = pending_.size();
  pending_.resize(longest_ + kShortestRest);
  pending_.resize(held + reader_->read(std::span(pending_).subspan(held)));
  if (pending_.size() <= longest_) return std::exchange(pending_, {});

  const auto cut =
      pending_.begin() + quietest_point(pending_, longest_ / 2, pending_.size() - kShortestRest);
  std::vector<float> piece(pending_.begin(), cut);
  pending_.erase(pending_.begin(), cut);
  return piece;
}

}  // namespace quern
