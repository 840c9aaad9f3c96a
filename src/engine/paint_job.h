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

/// Sees each step, down to a tile, just before its network takes it. Nothing is in flight then, so
/// it may profile or verify the step, wait for others to use the device, or throw to cancel.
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
  /// Where the last step was heading, at the cost of a decode. None unless a picture is under way.
  std::optional<Picture> preview();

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
  Sequence evaluation_of(const std::vector<float>& caption, int caption_rows) const;
  void evaluate(const Task& task);
  void start_picture(int picture);
  void take_step(int step);
  Painting decode(int picture);
  Picture picture_of(const Latent& latent);
  std::vector<float> run_vae(PaintStage stage, const std::vector<float>& pixels);
  std::vector<float> run(PaintStage stage, const Sequence& sequence, Raster latent = {});

  Branch& branch(bool negative) { return negative ? negative_ : positive_; }
  const std::vector<TokenId>& tokens_of(bool negative) const {
    return negative ? order_.negative_tokens : order_.tokens;
  }
  uint64_t seed_of(int picture) const { return order_.request.seed + picture; }
  float noisy_source(size_t at, float level) const {
    return level * noise_[at] + (1 - level) * source_[at];
  }

  Painter& painter_;
  const ZImage& networks_;
  PaintOrder order_;
  StepWatcher watcher_;
  Raster raster_;  // of the latent
  std::vector<Task> tasks_;
  size_t next_ = 0;
  Progress progress_;
  PaintTimes times_;

  Branch positive_;
  Branch negative_;
  std::vector<float> time_;
  std::vector<float> direction_;  // of the last step
  float noise_level_ = 0;         // after it
  // As patches. The sequences point into the first, which has room for the pad rows too.
  std::vector<float> latent_;
  std::vector<float> noise_;
  std::vector<float> source_;
  std::vector<float> mask_;      // 1 where the source is painted over, and 0 elsewhere
  std::deque<Latent> denoised_;  // waiting for the VAE
};

}  // namespace quern
