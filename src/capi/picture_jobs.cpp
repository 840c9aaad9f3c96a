#include "capi/job.h"
#include "engine/paint_order.h"
#include "media/picture_encoding.h"

using namespace quern;
using namespace quern::capi;

namespace {

PaintingRequest read_request(quern_string prompt, const quern_draw_options& options) {
  PaintingRequest request{.prompt = read_text(prompt, "the prompt"),
                          .negative_prompt = read_text(options.negative_prompt, "negative_prompt"),
                          .steps = read_count(options.steps, "steps", kMostPaintSteps)};
  if (options.width != 0 || options.height != 0) request.size = {options.width, options.height};
  if (options.guidance != nullptr) request.guidance = *options.guidance;
  if (options.seed != nullptr) request.seed = *options.seed;
  return request;
}

void relay(Inbox& inbox, const PaintingUpdate& update) {
  inbox.post({.kind = QUERN_EVENT_STEP, .step = update.step, .steps = update.steps});
}

Outcome outcome_of(Pictures made) {
  std::string png =
      encode_picture(made.pictures.front(), {.notes = {{kSettingsKeyword, made.settings.front()}}});
  return {.figures = {.seed = made.seed},
          .picture = std::move(made.pictures.front()),
          .png = std::move(png)};
}

}  // namespace

quern_status quern_draw(quern_model* model, quern_string prompt, const quern_draw_options* options,
                        quern_job** job) {
  return start_job(model, options, job, [&](const quern_draw_options& own) {
    return start(*model, model->service->paint(read_request(prompt, own)), relay, outcome_of);
  });
}
