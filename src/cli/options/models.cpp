// The commands that fetch, examine and time models.
#include "cli/options/common.h"
#include "cli/options/describe.h"

namespace quern::cli {

void describe(const Arguments& args, DevicesCommand& devices) {
  add_json(args, devices.json);
}

void describe(const Arguments& args, PullCommand& pull) {
  args.text("NAME", "", "owner/name or owner/name:Q4_K_M", pull.name).required();
}

void describe(const Arguments& args, ListCommand& list) {
  add_json(args, list.json);
}

void describe(const Arguments& args, RemoveCommand& remove) {
  args.text("NAME", "", "As `quern list` shows it", remove.name).required();
}

void describe(const Arguments& args, InspectCommand& inspect) {
  add_model(args, inspect.model);
  args.text("--dump", "FILE",
            "For media in place of MODEL: write its pixels, samples or frames as .npy",
            inspect.dump_file);
  add_image_tokens(args, "280", inspect.model);
  add_size(args, inspect.size);
  add_json(args, inspect.json);
  add_pipeline(args, inspect.model);
}

void describe(const Arguments& args, VerifyCommand& verify) {
  add_model(args, verify.model);
  args.value("--prompt", "N", "Tokens in the prompt step (default: 144)",
             [&](FlagValue v) { verify.options.prompt_tokens = v.count(1, kLargestChunk); });
  args.value("--tolerance", "X", "The largest relative error of a row (default: 0.05)",
             [&](FlagValue v) {
               verify.options.tolerance = v.number();
               if (verify.options.tolerance < 0) v.refuse("0 or more");
             });
  add_image_tokens(args, "70", verify.model);
  add_json(args, verify.json);
  add_pipeline(args, verify.model);
}

void describe(const Arguments& args, BenchCommand& bench) {
  add_model(args, bench.model);
  args.value(
      "--prompt", "N",
      "Tokens to prefill, or in a text to embed (default: 512) or paint (128); 0 skips prefill",
      [&](FlagValue v) {
        bench.options.prompt_tokens = v.count(0, kLongestContext);
        bench.prompt_given = true;
      });
  args.value("--gen", "N", "Steps to decode (default: 128); 0 skips decode",
             [&](FlagValue v) { bench.options.decode_steps = v.count(0, kLongestContext); });
  args.value("--depth", "N,...", "Tokens in each stream before it decodes (default: 0)",
             [&](FlagValue v) { bench.depths = v.counts(0, kLongestContext); });
  args.value("--streams", "N,...", "Streams that decode together, or texts to embed (default: 1)",
             [&](FlagValue v) { bench.streams = v.counts(1, kMostStreams); });
  args.value("--runs", "N", "Runs to take the median of, after a warm-up (default: 5)",
             [&](FlagValue v) { bench.options.runs = v.count(1); });
  args.flag("--vision", "Time the vision tower on one picture instead", bench.vision);
  add_image_tokens(args, "280", bench.model);
  add_size(args, bench.size);
  args.value("--steps", "N", "Denoising steps in a picture (default: 8)",
             [&](FlagValue v) { bench.steps = v.count(1, kMostPaintSteps); });
  args.flag("--profile", "Also time each kernel of a prefill and a decode step",
            bench.options.profile);
  add_json(args, bench.json);
  add_sampling(args, "SAMPLING (default: temperature 1, nothing else)", bench.sampling);
  add_pipeline(args, bench.model);
}

}  // namespace quern::cli
