#include "engine/paint_benchmark.h"

#include <algorithm>
#include <iterator>

#include "base/stopwatch.h"
#include "engine/paint_job.h"
#include "media/picture_encoding.h"

namespace quern {
namespace {

// Adds the times of the picture's parts to `result`, and gives that of the whole.
double time_picture(Painter& painter, const PaintRequest& request, const StepWatcher& watcher,
                    const Progress& progress, PaintMeasurement& result) {
  const Stopwatch whole;
  PaintJob job(painter, painter.prepare(request), watcher);
  while (!job.finished()) {
    const std::optional<Painting> painting = job.advance(progress);
    if (!painting) continue;
    const Stopwatch encoding;
    encode_picture(painting->picture,
                   {.notes = {{kSettingsKeyword, describe(job.order(), painting->seed)}}});
    result.png.runs.push_back(encoding.seconds());
  }
  const PaintTimes& times = job.times();
  result.load_seconds += times.loading;
  result.prompt.runs.push_back(times.prompts);
  std::ranges::copy(times.evaluations, std::back_inserter(result.evaluation.runs));
  std::ranges::copy(times.decodes, std::back_inserter(result.decode.runs));
  return whole.seconds() - times.loading;
}

// Of the last step of each kind, when the device is warm.
void profile_picture(Painter& painter, const PaintRequest& request, PaintMeasurement& result) {
  const auto profile = [&](PaintStage stage, Encoder& network, const Sequence& sequence) {
    if (stage == PaintStage::caption) return;
    const Batch& batch = network.pack({&sequence, 1});
    const auto kernels = network.load().profile(network.program().plan_for(batch), batch);
    auto& times = stage == PaintStage::text       ? result.prompt
                  : stage == PaintStage::evaluate ? result.evaluation
                                                  : result.decode;
    times.kernels = totals_of({&kernels, 1});
  };
  PaintRequest shorter = request;
  shorter.steps = std::min(*request.steps, 2);
  for (PaintJob job(painter, painter.prepare(shorter), profile); !job.finished();) job.advance();
}

}  // namespace

PaintMeasurement time_painter(Painter& painter, const PaintRequest& request, int runs, bool profile,
                              const Progress& progress) {
  PaintMeasurement warm_up;
  PaintMeasurement result;
  const auto time = [&](int run) {
    // Asking may be slow, and once in each picture is enough after the warm-up.
    const auto note_peak = [&](PaintStage stage, Encoder& network, const Sequence&) {
      if (run > 0 && stage != PaintStage::text) return;
      result.peak_bytes = std::max(result.peak_bytes, network.load().peak_bytes());
    };
    return time_picture(painter, request, note_peak, progress, run == 0 ? warm_up : result);
  };
  result.picture.runs = repeat_runs(runs, time, "timing pictures", progress);
  result.load_seconds = warm_up.load_seconds;
  for (auto* times : {&result.prompt, &result.evaluation, &result.decode, &result.png}) {
    std::ranges::sort(times->runs);
  }
  if (profile) profile_picture(painter, request, result);
  return result;
}

}  // namespace quern
