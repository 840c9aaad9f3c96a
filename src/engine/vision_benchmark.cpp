#include "engine/vision_benchmark.h"

#include "base/error.h"
#include "base/stopwatch.h"

namespace quern {

std::vector<double> VisionMeasurement::milliseconds() const {
  std::vector<double> times(measured.rates.rbegin(), measured.rates.rend());
  for (double& time : times) time = 1e3 / time;
  return times;
}

VisionMeasurement time_vision(MediaEncoder& media, int runs, bool profile,
                              const Progress& progress) {
  const std::optional<VisionTower>& vision = media.towers().vision;
  if (!vision) fail(Fault::unsupported, "the model is loaded without a vision tower");
  const Excerpt picture = random_picture(vision->picture_budget, *vision);
  Encoder& tower = media.tower_for(picture);
  Executor& executor = tower.load(progress);
  const auto time = [&](int) {
    Excerpt unseen = picture;
    const Stopwatch stopwatch;
    media.encode(unseen);
    return 1 / stopwatch.seconds();
  };
  VisionMeasurement result{.patches = picture.tokens * vision->token_patches(),
                           .soft_tokens = picture.tokens,
                           .measured = {repeat_runs(runs, time, "timing vision", progress)}};
  if (profile) {
    const Batch& step = media.step_for(picture);
    const std::vector<KernelTime> kernels = executor.profile(tower.program().plan_for(step), step);
    result.measured.kernels = totals_of({&kernels, 1});
  }
  result.peak_bytes = executor.peak_bytes();
  return result;
}

}  // namespace quern
