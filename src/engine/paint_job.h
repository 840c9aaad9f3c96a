#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "engine/painter.h"

namespace quern {

struct Painting {
  Picture picture;
  Latent latent;  // before the VAE
  uint64_t seed = 0;
};

/// In seconds, with the host's share.
struct PaintTimes {
  double loading = 0;  // none of the others includes it
  double encoding = 0;
  double prompts = 0;
  std::vector<double> evaluations;
  std::vector<double> decodes;
};

/// Sees each step just before its network takes it, in order to profile or verify it.
using StepWatcher = std::function<void(PaintStage, Encoder&, const Sequence&)>;

/// The pictures of one order, made a piece at a time. A job keeps all its state on the host, so
/// jobs on one painter may alternate, and destroying one cancels it. It must not be advanced after
/// an error, which leaves the painter usable.
class PaintJob {
 public:
  /// Does not touch the device. The painter must outlive the job.
  PaintJob(Painter& painter, PaintOrder order, StepWatcher watcher = {});
  PaintJob(const PaintJob&) = delete;
  PaintJob& operator=(const PaintJob&) = delete;

  const PaintOrder& order() const { return order_; }
  bool finished() const { return next_ == tasks_.size(); }
  /// Of the transformer, for all pictures. A guided step takes two.
  int evaluations() const;
  int evaluations_done() const { return static_cast<int>(times_.evaluations.size()); }
  const PaintTimes& times() const { return times_; }

  /// Runs one network once, and gives a picture if that completes one. `progress` hears of loading.
  std::optional<Painting> advance(const Progress& progress = {});

 private:
  struct Task {
    PaintStage stage = PaintStage::evaluate;
    bool negative = false;  // for the negative prompt
    int picture = 0;
    int step = 0;
  };

  /// What one prompt makes of the latent.
  struct Branch {
    std::vector<float> caption;  // the text encoder's rows, and later the refiner's
    Sequence sequence;
    std::vector<float> direction;  // from noise to picture, as patches
  };

  void list_tasks();
  void encode_source();
  void read_prompt(bool negative);
  void refine_caption(bool negative);
  void evaluate(const Task& task);
  void start_picture(int picture);
  void take_step(int step);
  Painting decode(int picture);
  std::vector<float> run_vae(PaintStage stage, const std::vector<float>& pixels);
  std::vector<float> run(PaintStage stage, const Sequence& sequence, Raster latent = {});
  Branch& branch(bool negative) { return negative ? negative_ : positive_; }

  Painter& painter_;
  const ZImage& networks_;
  PaintOrder order_;
  StepWatcher watcher_;
  Raster raster_;  // of the latent
  std::vector<Task> tasks_;
  size_t next_ = 0;
  const Progress* progress_ = nullptr;  // during `advance`
  PaintTimes times_;

  Branch positive_;
  Branch negative_;
  std::vector<float> time_;
  // As patches. The sequences point into the first, which has room for the pad rows too.
  std::vector<float> latent_;
  std::vector<float> noise_;
  std::vector<float> source_;
  std::vector<float> mask_;      // 1 where the source is painted over, and 0 elsewhere
  std::deque<Latent> denoised_;  // waiting for the VAE
};

}  // namespace quern
