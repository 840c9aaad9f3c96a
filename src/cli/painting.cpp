#include "cli/painting.h"

#include <utility>

#include "base/error.h"
#include "checkpoint/hub.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "models/encoders.h"

namespace quern::cli {

PictureModel open_picture_model(const std::filesystem::path& path,
                                const ModelArguments& arguments) {
  if (!is_pipeline(path)) {
    const Config config = open_checkpoint(path).config;
    fail(Fault::unsupported, "{} is a {} model, which makes no pictures; use `quern {}`",
         path.string(), config.text("model_type"), is_encoder(config) ? "embed" : "run");
  }
  PipelineOptions options = arguments.pipeline;
  options.quantize = arguments.files.quantize;
  const auto fetch = [](std::filesystem::path& part, Need need) {
    if (!part.empty()) part = locate_model(part.string(), need, download_bar());
  };
  fetch(options.text_encoder, Need::text_encoder);
  fetch(options.vae, Need::vae);
  fetch(options.tokenizer, Need::vocabulary);
  for (Lora& lora : options.loras) fetch(lora.path, Need::lora);
  return PictureModel(open_pipeline(path, options));
}

std::unique_ptr<Painter> plan_painter(PictureModel model, const PaintOrder& order,
                                      const ModelArguments& arguments, bool once) {
  explain_device(arguments);
  auto painter = std::make_unique<Painter>(
      std::move(model), open_painter_backends(arguments.device, arguments.backend),
      PainterOptions{.only = &order,
                     .once = once,
                     .memory = arguments.workload.memory,
                     .tile = arguments.tile});
  for (const std::string& line : order.notes) note(line);
  if (painter->note()) note(*painter->note());
  return painter;
}

}  // namespace quern::cli
