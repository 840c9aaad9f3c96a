#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <vector>

#include "base/system.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/embedding.h"
#include "cli/inputs.h"
#include "cli/inspect_media.h"
#include "cli/media_inputs.h"
#include "cli/painting.h"
#include "text/json_writer.h"

namespace quern::cli {
namespace {

struct EncodingShare {
  std::string name;
  int64_t parameters = 0;
  int64_t bytes = 0;
};

struct Contents {
  int64_t parameters = 0;
  std::vector<EncodingShare> encodings;  // the largest first
};

/// What a decoder or an encoder is.
struct Outline {
  std::string family;
  int layers = 0;
  int vocabulary = 0;
  int context = 0;
  std::string output = "text";  // or "vectors" or "scores"
  std::optional<int> dimensions;
};

/// How it would lie on a device.
struct Placing {
  const Backend& backend;
  int context = 0;
  Footprint footprint;  // with the towers'
  Footprint towers;
  const MemoryPlan* decoder = nullptr;
};

Contents contents_of(const Checkpoint& checkpoint) {
  Contents contents;
  auto& shares = contents.encodings;
  for (const auto& [tensor, weight] : checkpoint.tensors) {
    const std::string name = to_string(weight.encoding);
    auto share = std::ranges::find(shares, name, &EncodingShare::name);
    if (share == shares.end()) share = shares.insert(share, {name});
    const int64_t parameters = weight.matrices * weight.rows * weight.columns;
    contents.parameters += parameters;
    share->parameters += parameters;
    share->bytes += weight.bytes();
  }
  std::ranges::sort(shares, std::greater(), &EncodingShare::bytes);
  return contents;
}

std::string format_count(int64_t count) {
  const auto number = static_cast<double>(count);
  if (number >= 1e9) return fmt::format("{:.1f} billion", number / 1e9);
  if (number >= 1e6) return fmt::format("{:.1f} million", number / 1e6);
  return std::to_string(count);
}

std::string format_encodings(const Contents& contents) {
  std::vector<std::string> encodings;
  encodings.reserve(contents.encodings.size());
  for (const EncodingShare& share : contents.encodings) {
    encodings.push_back(fmt::format("{} {}", share.name, format_bytes(share.bytes)));
  }
  return fmt::format("{}", fmt::join(encodings, ", "));
}

JsonObject encodings_json(const Contents& contents) {
  JsonObject encodings;
  for (const EncodingShare& share : contents.encodings) {
    encodings.add(share.name,
                  JsonObject().add("parameters", share.parameters).add("bytes", share.bytes));
  }
  return encodings;
}

std::string format_footprint(const Footprint& bytes) {
  return fmt::format("{}: weights {}, cache {}, working space {}", format_bytes(bytes.total()),
                     format_bytes(bytes.weights), format_bytes(bytes.cache),
                     format_bytes(bytes.working));
}

void print_row(std::string_view label, const std::string& value) {
  print_line(fmt::format("{:<12}{}", label, value));
}

std::vector<std::string> inputs_of(const Checkpoint& checkpoint) {
  const Senses senses = senses_of(checkpoint);
  std::vector<std::string> inputs{"text"};
  if (senses.sight) inputs.insert(inputs.end(), {"image", "video"});
  if (senses.hearing) inputs.emplace_back("audio");
  return inputs;
}

void print_checkpoint(const Checkpoint& checkpoint, const Outline& outline) {
  const Contents contents = contents_of(checkpoint);
  print_row("path", checkpoint.path.string());
  print_row("format", checkpoint.format);
  print_row("family", outline.family);
  print_row("takes", fmt::format("{}", fmt::join(inputs_of(checkpoint), ", ")));
  print_row("gives", outline.dimensions ? fmt::format("vectors of {}", *outline.dimensions)
                                        : outline.output);
  print_row("parameters", format_count(contents.parameters));
  print_row("weights", format_encodings(contents));
  print_row("layers", std::to_string(outline.layers));
  print_row("vocabulary", std::to_string(outline.vocabulary));
  print_row("trained for", fmt::format("{} tokens", outline.context));
}

void print_plan(const Placing& placing) {
  print_row("device", device_of(placing.backend));
  print_row("context", fmt::format("{} tokens", placing.context));
  print_row("memory", format_footprint(placing.footprint));
  if (const int64_t towers = placing.towers.total(); towers > 0) {
    print_row("towers", fmt::format("{} of that, loaded when media come", format_bytes(towers)));
  }
  if (const auto line = placing.decoder ? placing.decoder->placement() : std::nullopt)
    print_row("placement", *line);
}

void print_json(const Checkpoint& checkpoint, const Outline& outline, const Placing& placing) {
  const Contents contents = contents_of(checkpoint);
  JsonObject json;
  json.add("path", checkpoint.path.string())
      .add("format", checkpoint.format)
      .add("family", outline.family)
      .add("inputs", inputs_of(checkpoint))
      .add("output", outline.output)
      .add("dimensions", outline.dimensions)
      .add("parameters", contents.parameters)
      .add("encodings", encodings_json(contents))
      .add("layers", outline.layers)
      .add("vocabulary", outline.vocabulary)
      .add("trained_context", outline.context);
  add_device(json, placing.backend);
  json.add("context", placing.context)
      .add("footprint", json_of(placing.footprint))
      .add("towers_footprint", json_of(placing.towers));
  if (placing.decoder != nullptr) add_spill(json, *placing.decoder);
  print_line(json.text());
}

void inspect_decoder(const Checkpoint& checkpoint, const InspectCommand& command) {
  const Network network = trace_network(checkpoint);
  const Outline outline{network.family, network.layers, network.vocabulary(), network.context};
  // Printed first, so that a model that will not fit is still described.
  if (!command.json) print_checkpoint(checkpoint, outline);
  const Model model = plan_with_towers(checkpoint, network, command.model);
  const Placing placing{model.backend(), model.context(), model.plan().footprint,
                        model.media_encoder().footprint(), &model.plan()};
  if (command.json) return print_json(checkpoint, outline, placing);
  print_plan(placing);
}

void inspect_encoder(const Checkpoint& checkpoint, const InspectCommand& command) {
  const auto embedder = plan_embedder(checkpoint, command.model, senses_of(checkpoint));
  const EncoderNetwork& network = embedder->network();
  Outline outline{network.family, network.layers, network.vocabulary, network.context,
                  network.reranker ? "scores" : "vectors"};
  if (!network.reranker) outline.dimensions = embedder->dimensions();
  const Footprint towers = embedder->media_encoder().footprint();
  const Placing placing{embedder->backend(), embedder->limit(),
                        embedder->encoder().footprint() + towers, towers};
  if (command.json) return print_json(checkpoint, outline, placing);
  print_checkpoint(checkpoint, outline);
  print_plan(placing);
}

struct PipelinePart {
  const char* key;
  const char* label;
  Checkpoint Pipeline::* checkpoint;
};
constexpr std::array<PipelinePart, 3> kPipelineParts{
    {{"text_encoder", "text", &Pipeline::text_encoder},
     {"transformer", "transformer", &Pipeline::transformer},
     {"vae", "VAE", &Pipeline::vae}}};

const char* variant_of(const Pipeline& files) {
  return std::array{"unknown", "turbo", "base"}.at(static_cast<size_t>(files.variant));
}

void print_pipeline(const PictureModel& model, const PaintRequest& usual) {
  const Pipeline& files = model.files();
  print_row("path", files.path.string());
  print_row("family", "z_image");
  print_row("variant", variant_of(files));
  print_row("takes",
            fmt::format("text of up to {} tokens, image", model.networks().longest_caption));
  print_row("gives", "pictures");
  for (const PipelinePart& part : kPipelineParts) {
    const Checkpoint& checkpoint = files.*part.checkpoint;
    const Contents contents = contents_of(checkpoint);
    print_row(part.label, fmt::format("{} parameters in {}: {}", format_count(contents.parameters),
                                      checkpoint.format, format_encodings(contents)));
  }
  print_row("defaults", fmt::format("{} steps, guidance {}, shift {}", *usual.steps,
                                    *usual.guidance, *usual.shift));
}

void print_json(const Painter& painter, const PaintRequest& usual) {
  const Pipeline& files = painter.model().files();
  JsonObject json;
  json.add("path", files.path.string())
      .add("format", files.transformer.format)
      .add("family", "z_image")
      .add("variant", variant_of(files))
      .add("inputs", std::vector<std::string>{"text", "image"})
      .add("output", "pictures");
  int64_t parameters = 0;
  for (const PipelinePart& part : kPipelineParts) {
    const Checkpoint& checkpoint = files.*part.checkpoint;
    const Contents contents = contents_of(checkpoint);
    parameters += contents.parameters;
    json.add(part.key, JsonObject()
                           .add("path", checkpoint.path.string())
                           .add("format", checkpoint.format)
                           .add("parameters", contents.parameters)
                           .add("encodings", encodings_json(contents)));
  }
  json.add("parameters", parameters)
      .add("context", painter.model().networks().longest_caption)
      .add("steps", usual.steps)
      .add("guidance", usual.guidance)
      .add("shift", usual.shift);
  add_device(json, painter.backend());
  json.add("width", usual.size->width)
      .add("height", usual.size->height)
      .add("footprint", json_of(painter.footprint()))
      .add("loaded_in_turn", painter.takes_turns())
      .add("tiled", painter.cuts_into_tiles(painter.model().latent_raster(*usual.size)));
  print_line(json.text());
}

void inspect_pipeline(const std::filesystem::path& path, const InspectCommand& command) {
  PictureModel model = open_picture_model(path, command.model);
  const PaintOrder order = model.prepare({.size = command.size});
  if (!command.json) print_pipeline(model, order.request);
  const auto painter = plan_painter(std::move(model), order, command.model);
  if (command.json) return print_json(*painter, order.request);
  print_row("device", device_of(painter->backend()));
  print_row("size", to_string(order.size()));
  print_row("memory", format_footprint(painter->footprint()));
}

}  // namespace

void execute(const InspectCommand& command) {
  if (names_media(command)) return inspect_media(command);
  const std::filesystem::path path = locate(command.model);
  if (is_pipeline(path)) return inspect_pipeline(path, command);
  const Checkpoint checkpoint = open_other_model(path, command.model);
  (is_encoder(checkpoint.config) ? inspect_encoder : inspect_decoder)(checkpoint, command);
}

}  // namespace quern::cli
