#include <filesystem>

#include "cli/options/common.h"
#include "cli/options/describe.h"

namespace quern::cli {
namespace {

void add_paint_sampling(const Arguments& command, ImageCommand& image) {
  const Arguments args = command.in_group("SAMPLING");
  PaintRequest& request = image.request;
  args.value("--steps", "N", "Denoising steps (default: 8 for Turbo, 28 for the base model)",
             [&](FlagValue v) { request.steps = v.count(1, kMostPaintSteps); });
  const Option seed = args.value("--seed", "N", "Makes the noise repeatable, on any device",
                                 [&](FlagValue v) { image.seed = v.seed(); });
  args.text("--noise", "FILE", "The starting noise as .npy, [16, H/8, W/8]", image.noise_file)
      .excludes(seed);
  args.number("--guidance", "The CFG scale less 1 (default: 0 for Turbo, 4 for the base model)",
              request.guidance);
  args.text("--negative-prompt,--negative", "TEXT", "What guidance steers away from",
            request.negative_prompt);
  args.number("--guidance-limit", "Keep a guided step within X times the plain one's length",
              request.guidance_limit);
  args.number("--guidance-until", "Stop guiding once this share of the noise is gone",
              request.guidance_until);
  args.number("--shift", "Spend more steps at high noise (default: the model's)", request.shift);
}

}  // namespace

void describe(const Arguments& args, ImageCommand& image) {
  add_model(args, image.model);
  args.text("PROMPT", "", "What to show", image.request.prompt).required();
  args.value("-o,--out", "FILE", "A .png, .jpg or .webp file; several pictures are numbered",
             [&](FlagValue v) {
               image.out = v.text;
               const auto format =
                   picture_format_named(std::filesystem::path(v.text).extension().string());
               if (!format) v.refuse("a name that ends in .png, .jpg or .webp");
               image.format = *format;
             })
      .required();
  add_size(args, image.request.size);
  args.value("-n,--count", "N", "Make N pictures, each from the next seed",
             [&](FlagValue v) { image.request.count = v.count(1, kMostPaintings); });
  args.value("--quality", "N", "Of JPEG and WebP, 0 to 100 (default: 92)",
             [&](FlagValue v) { image.quality = v.count(0, 100); });
  args.text("--latent", "FILE", "Also write the final latent as .npy", image.latent_file);
  add_json(args, image.json);
  add_paint_sampling(args, image);
  const Arguments edit = args.in_group("STARTING FROM A PICTURE");
  edit.text("--image", "FILE", "The picture, whose size is then the default", image.source_file);
  edit.text("--mask", "FILE", "White where it is to be painted over", image.mask_file);
  edit.number("--strength", "The share of the steps to take (default: 0.6, and 1 with a mask)",
              image.request.strength);
  add_pipeline(args, image.model);
}

}  // namespace quern::cli
