#pragma once

#include <deque>
#include <optional>

#include "engine/paint_job.h"
#include "engine/service/host.h"
#include "engine/service/requests.h"

namespace quern::hosting {

/// Serves a text-to-image model, one job after another, since two at once would both end late.
class PictureHost final : public Host {
 public:
  explicit PictureHost(const Setting& setting);

  Appetite appetite(int64_t room) override;
  void plan(int64_t /*memory*/) override {}
  void describe(ModelStatus& status) const override;
  void load(const Progress& progress) override { painter_->load(progress); }
  const Backend& backend() const override { return *backends_.usual; }
  const Tokenizer& tokenizer() const override;

  PaintingJob paint(const PaintingRequest& request) const;

 private:
  class PaintingTask;

  PaintOrder order_for(const PaintingRequest& request) const;
  void accept(Task& task) override;
  void forget(Task& task) override;
  void work() override;
  void advance(PaintingTask& task);
  void report_step(PaintingTask& task);

  PainterBackends backends_;
  std::optional<PictureModel> model_;  // until it is planned
  std::optional<Painter> painter_;
  std::deque<PaintingTask*> waiting_;
  std::optional<PaintJob> job_;  // of the first of them
};

}  // namespace quern::hosting
