#include "engine/service/picture_host.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/service/refusal.h"

namespace quern::hosting {
namespace {

PainterBackends backends_for(const Setting& setting) {
  if (!setting.options.open_backend) {
    return open_painter_backends(setting.options.device, setting.backend_options());
  }
  const std::shared_ptr<const Backend> backend = setting.open_backend();
  return {backend, backend};
}

Pipeline pipeline_of(const ModelSource& source) {
  PipelineOptions options = source.pipeline;
  options.quantize = source.files.quantize;
  return open_pipeline(source.path, options);
}

void check_counts(const PaintingRequest& request) {
  if (request.pictures < 1 || request.pictures > PaintingRequest::kMostPictures) {
    fail(Fault::usage, "cannot make {} pictures at once: expected 1 to {}", request.pictures,
         PaintingRequest::kMostPictures);
  }
  if (request.previews < 0) {
    fail(Fault::usage, "cannot give {} previews: expected 0 or more", request.previews);
  }
  const bool is_share = request.share_of_steps > 0 && request.share_of_steps <= 1;  // not NaN
  if (!is_share) {
    fail(Fault::usage, "the share of steps is {}: expected above 0, and at most 1",
         request.share_of_steps);
  }
}

// Whether `step` is the first to reach another of the marks that part `steps` evenly.
bool is_preview_due(int step, int steps, int previews) {
  const auto marks_reached = [&](int64_t by) { return by * (int64_t{previews} + 1) / steps; };
  return step < steps && marks_reached(step) > marks_reached(step - 1);
}

}  // namespace

class PictureHost::PaintingTask final : public TaskOf<PaintingUpdate, Pictures> {
 public:
  using TaskOf::TaskOf;

  PaintOrder order;
  int previews = 0;
};

PictureHost::PictureHost(const Setting& setting)
    : Host(setting), backends_(backends_for(setting)), model_(pipeline_of(source())) {}

Appetite PictureHost::appetite(int64_t room) {
  painter_.emplace(*std::exchange(model_, {}), backends_,
                   PainterOptions{.memory = room, .tile = source().tile});
  return {painter_->footprint().total(), painter_->footprint().total()};
}

void PictureHost::describe(ModelStatus& status) const {
  status.family = "z_image";
  status.abilities = {.paints = true};
  status.footprint = painter_->footprint();
  if (painter_->note()) status.notes.push_back(*painter_->note());
}

const Tokenizer& PictureHost::tokenizer() const {
  refuse_model(name(), "tokenize");
}

PaintingJob PictureHost::paint(const PaintingRequest& request) const {
  check_counts(request);
  const auto task = std::make_shared<PaintingTask>(desk());
  task->order = order_for(request);
  // Each would take the transformer off the device, and load it again.
  task->previews = painter_->takes_turns() ? 0 : request.previews;
  task->result().seed = task->order.request.seed;
  return {task, name(), std::ssize(task->order.tokens) + std::ssize(task->order.negative_tokens)};
}

PaintOrder PictureHost::order_for(const PaintingRequest& request) const {
  PaintRequest wish{.prompt = request.prompt,
                    .negative_prompt = request.negative_prompt.value_or(""),
                    .size = request.size,
                    .steps = request.steps,
                    .guidance = request.guidance,
                    .count = request.pictures,
                    .seed = resolve_sampling({.seed = request.seed}, {}).seed};
  if (wish.size && painter_->model().nearest_size(*wish.size, painter_->largest()) != *wish.size) {
    blaming(BadPart::Part::size, [&] { return painter_->prepare(wish); });  // names the nearest
  }
  if (!wish.steps) {
    const auto usual = static_cast<float>(painter_->prepare(wish).steps());
    wish.steps = static_cast<int>(std::ceil(usual * request.share_of_steps));
  }
  return painter_->prepare(std::move(wish));
}

void PictureHost::accept(Task& task) {
  waiting_.push_back(&static_cast<PaintingTask&>(task));
}

void PictureHost::forget(Task& task) {
  if (!waiting_.empty() && waiting_.front() == &task) job_.reset();
  std::erase(waiting_, &task);
}

void PictureHost::work() {
  PaintingTask& task = *waiting_.front();
  on_behalf_of(task, [&] { advance(task); });
}

void PictureHost::advance(PaintingTask& task) {
  if (!job_) {
    begin(task);
    statistics().prompt_tokens += std::ssize(task.order.tokens);
    // One advance may decode many tiles.
    job_.emplace(*painter_, task.order, [this, &task](PaintStage, Encoder&, const Sequence&) {
      next_piece();
      if (task.cancelled()) throw cancellation();
    });
  }
  const int evaluations = job_->evaluations_done();
  if (std::optional<Painting> painting = job_->advance()) {
    task.result().pictures.push_back(std::move(painting->picture));
    task.result().settings.push_back(quern::describe(task.order, painting->seed));
    ++statistics().pictures;
  }
  if (job_->evaluations_done() > evaluations) report_step(task);
  if (job_->finished()) end(task);
}

// A guided step takes two evaluations, and is reported after the second.
void PictureHost::report_step(PaintingTask& task) {
  const PaintOrder& order = task.order;
  const int of_picture = job_->evaluations() / order.request.count;
  const int before = job_->evaluations_done() - 1;
  PaintingUpdate update{.picture = before / of_picture, .steps = order.steps()};
  int left = before % of_picture + 1;
  while (left > 0) left -= order.guides(update.step++) ? 2 : 1;
  if (left < 0) return;
  if (is_preview_due(update.step, update.steps, task.previews)) update.preview = job_->preview();
  outbox().push_back(task.delivery_of(std::move(update)));
}

}  // namespace quern::hosting
