#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "base/system.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "cli/inspect_media.h"
#include "cli/json.h"
#include "cli/media_inputs.h"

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

void print_checkpoint(const Checkpoint& checkpoint, const Network& network) {
  const Contents contents = contents_of(checkpoint);
  std::vector<std::string> encodings;
  encodings.reserve(contents.encodings.size());
  for (const EncodingShare& share : contents.encodings) {
    encodings.push_back(fmt::format("{} {}", share.name, format_bytes(share.bytes)));
  }
  print_row("path", checkpoint.path.string());
  print_row("format", checkpoint.format);
  print_row("family", network.family);
  print_row("takes", fmt::format("{}", fmt::join(inputs_of(checkpoint), ", ")));
  print_row("parameters", format_count(contents.parameters));
  print_row("weights", fmt::format("{}", fmt::join(encodings, ", ")));
  print_row("layers", std::to_string(network.layers));
  print_row("vocabulary", std::to_string(network.vocabulary()));
  print_row("trained for", fmt::format("{} tokens", network.context));
}

void print_plan(const Model& model) {
  const Footprint& bytes = model.plan().footprint;
  print_row("device", device_of(model.backend()));
  print_row("context", fmt::format("{} tokens", model.context()));
  print_row("memory", fmt::format("{}: weights {}, cache {}, working space {}",
                                  format_bytes(bytes.total()), format_bytes(bytes.weights),
                                  format_bytes(bytes.cache), format_bytes(bytes.working)));
  if (const int64_t towers = model.media_encoder().footprint().total(); towers > 0) {
    print_row("towers", fmt::format("{} of that, loaded when media come", format_bytes(towers)));
  }
}

void print_json(const Checkpoint& checkpoint, const Model& model) {
  const Contents contents = contents_of(checkpoint);
  JsonObject encodings;
  for (const EncodingShare& share : contents.encodings) {
    encodings.add(share.name,
                  JsonObject().add("parameters", share.parameters).add("bytes", share.bytes));
  }
  JsonObject json;
  json.add("path", checkpoint.path.string())
      .add("format", checkpoint.format)
      .add("family", model.network().family)
      .add("inputs", inputs_of(checkpoint))
      .add("parameters", contents.parameters)
      .add("encodings", encodings)
      .add("layers", model.network().layers)
      .add("vocabulary", model.vocabulary())
      .add("trained_context", model.network().context);
  add_device(json, model.backend());
  json.add("context", model.context())
      .add("footprint", json_of(model.plan().footprint))
      .add("towers_footprint", json_of(model.media_encoder().footprint()));
  print_line(json.text());
}

}  // namespace

void execute(const InspectCommand& command) {
  if (names_media(command)) return inspect_media(command);
  const Checkpoint checkpoint = open_checkpoint(locate(command.model), command.model.files);
  const Network network = trace_network(checkpoint);
  if (command.json)
    return print_json(checkpoint, plan_with_towers(checkpoint, network, command.model));
  // Printed first, so that a model that will not fit is still described.
  print_checkpoint(checkpoint, network);
  print_plan(plan_with_towers(checkpoint, network, command.model));
}

}  // namespace quern::cli
