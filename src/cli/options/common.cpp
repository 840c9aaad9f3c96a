#include "cli/options/common.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "engine/devices.h"

namespace quern::cli {

void add_model_name(const Arguments& args, std::string& name) {
  args.text("MODEL", "", "A folder, a file, or a hub name: owner/name or owner/name:Q4_K_M", name)
      .required();
}

void add_loading(const Arguments& command, ModelArguments& model) {
  const Arguments args = command.in_group("LOADING");
  args.value("--device", "NAME", "auto (the default), cpu, cuda, vulkan, vulkan:N or reference",
             [&](FlagValue v) {
               if (!is_device_name(v.text))
                 v.refuse("one of auto, cpu, cuda, vulkan, vulkan:N and reference");
               model.device = v.text;
             });
  args.value("--threads", "N", "CPU threads (default: every core)",
             [&](FlagValue v) { model.backend.threads = v.count(1, kMostThreads); });
  args.value("--context", "N",
             "Tokens in a sequence (default: as many as fit, up to the model's own)",
             [&](FlagValue v) { model.workload.context = v.count(1, kLongestContext); });
  args.value("--memory", "SIZE", "Use at most this much of the device's memory, such as 12GB",
             [&](FlagValue v) { model.workload.memory = v.bytes(); });
  args.value("--dtype", "TYPE", "auto (the default) rounds F32 matrices to bf16; f32 keeps them",
             [&](FlagValue v) { model.backend.keep_f32 = v.choice({"auto", "f32"}) == 1; });
  args.value("--cache", "TYPE", "Keys and values in bf16 (the default), or in q8 at half the size",
             [&](FlagValue v) {
               model.backend.cache = static_cast<CacheFormat>(v.choice({"bf16", "q8"}));
             });
  args.value("--quantize", "TYPE", "q8 or q4: pack float weights into 8 or 4 bits as they load",
             [&](FlagValue v) {
               model.files.quantize = v.choice({"q8", "q4"}) == 0 ? Type::q8_0 : Type::q4_0;
             });
  args.text("--mmproj", "FILE", "The towers of a GGUF model (default: the file beside it)",
            model.files.mmproj);
  args.flag("--deterministic", "Give a request the same bits in any batch, cold or cached",
            model.backend.batch_invariant);
}

void add_model(const Arguments& command, ModelArguments& model) {
  add_model_name(command, model.name);
  add_loading(command, model);
}

void add_sampling(const Arguments& command, const std::string& group, SamplingChoices& choices) {
  const Arguments args = command.in_group(group);
  args.number("--temp,--temperature", "0 always takes the likeliest token",
              choices.overrides.temperature);
  args.value("--top-k", "N", "Keep the N likeliest tokens; 0 keeps all",
             [&](FlagValue v) { choices.overrides.top_k = v.count(0); });
  args.number("--top-p", "Keep the likeliest tokens up to this total probability",
              choices.overrides.top_p);
  args.number("--min-p", "Drop tokens less likely than this share of the best",
              choices.overrides.min_p);
  args.number("--presence-penalty", "Taken from a generated token's logit, -2 to 2",
              choices.presence_penalty);
  args.number("--frequency-penalty", "The same, for each time that it was generated",
              choices.frequency_penalty);
  args.number("--repetition-penalty", "Divides the logits of all earlier tokens; 1 is none",
              choices.overrides.repetition_penalty);
  args.value("--seed", "N", "Makes the draws repeatable",
             [&](FlagValue v) { choices.seed = v.seed(); });
}

void add_image_tokens(const Arguments& args, const std::string& usual, ModelArguments& model) {
  args.value("--image-tokens", "N",
             fmt::format("The most tokens for a picture or frame: {} (default: {})",
                         fmt::join(kTokenBudgets, ", "), usual),
             [&](FlagValue v) {
               model.image_tokens = v.count(1);
               if (std::ranges::count(kTokenBudgets, model.image_tokens) == 0) {
                 v.refuse(fmt::format("one of {}", fmt::join(kTokenBudgets, ", ")));
               }
             });
}

void add_media(const Arguments& command, std::vector<MediaFile>& files, ModelArguments& model,
               const std::string& budgets) {
  const Arguments args = command.in_group("MEDIA (each file option may be repeated)");
  const auto add = [&](const std::string& flag, Medium medium, const std::string& help) {
    args.value(flag, "FILE", help,
               [&files, medium](FlagValue v) { files.push_back({medium, std::string(v.text)}); });
  };
  add("--image", Medium::image, "A picture");
  add("--audio", Medium::audio, "A recording, or the sound of a video");
  add("--video", Medium::video, "Up to 32 frames of a video, without its sound");
  add_image_tokens(args, budgets, model);
}

void add_pipeline(const Arguments& command, ModelArguments& model) {
  const Arguments args = command.in_group("LOADING A PICTURE MODEL");
  args.text("--text-encoder", "PATH", "For a MODEL that is the transformer alone: Qwen3",
            model.pipeline.text_encoder);
  args.text("--vae", "PATH", "The same for the VAE", model.pipeline.vae);
  args.text("--tokenizer", "PATH", "The same for the vocabulary", model.pipeline.tokenizer);
  args.value("--lora", "FILE[:X]", "Merge a LoRA, at strength X (default: 1); may be repeated",
             [&](FlagValue v) { model.pipeline.loras.push_back(v.lora()); });
  args.flag("--fp8", "Multiply in 8-bit floats in the transformer, on a Hopper GPU",
            model.backend.fp8);
  args.value("--tile", "N", "Run the VAE in tiles of N pixels (default: if memory is short)",
             [&](FlagValue v) { model.tile = v.count(1, kLongestSide); });
}

void add_size(const Arguments& args, std::optional<PictureSize>& size) {
  args.value("--size", "WxH", "A picture's sides, in multiples of 16 (default: 1024x1024)",
             [&](FlagValue v) { size = v.size(); });
}

void add_json(const Arguments& args, bool& json) {
  args.flag("--json", "Print the result as JSON, one object a line", json);
}

}  // namespace quern::cli
