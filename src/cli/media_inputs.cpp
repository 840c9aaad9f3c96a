#include "cli/media_inputs.h"

#include <utility>

#include "base/error.h"
#include "cli/console.h"
#include "cli/inputs.h"

namespace quern::cli {

MediaInputs::MediaInputs(const std::vector<MediaFile>& files) {
  for (const MediaFile& file : files) {
    inputs_.push_back({file.medium, MediaSource(file.path)});
    inputs_.back().source.format();
  }
}

Senses MediaInputs::senses() const {
  Senses senses;
  for (const Input& input : inputs_) senses = with_sense_for(input.medium, senses);
  return senses;
}

std::vector<MediaItem> MediaInputs::read(const Network& network,
                                         const ModelArguments& arguments) const {
  const MediaOptions options{.most_tokens = arguments.workload.context.value_or(network.context)};
  std::vector<MediaItem> items;
  for (const auto& [medium, source] : inputs_) {
    items.push_back(read_media(source, medium, network.towers, options));
    note_clips(items.back());
  }
  return items;
}

void note_clips(const MediaItem& item) {
  if (item.medium != Medium::audio || item.excerpts.size() == 1) return;
  note(
      fmt::format("{} is longer than the {} s that the model hears at once, so it goes in as {} "
                  "clips, cut at pauses",
                  item.excerpts.front()->name, kLongestClip / kSampleRate, item.excerpts.size()));
}

Towers towers_for(const Checkpoint& checkpoint, const Senses& senses,
                  const ModelArguments& arguments) {
  Towers towers = trace_towers(checkpoint, senses);
  if (towers.vision && arguments.image_tokens) {
    towers.vision->picture_budget = towers.vision->frame_budget = *arguments.image_tokens;
  }
  return towers;
}

Model plan_with_towers(const Checkpoint& checkpoint, const Network& network,
                       const ModelArguments& arguments) {
  if (const Senses senses = senses_of(checkpoint); senses.sight || senses.hearing) {
    try {
      Network whole = network;
      whole.towers = towers_for(checkpoint, senses, arguments);
      return plan_model(std::move(whole), arguments);
    } catch (const Error& error) {
      if (error.fault() == Fault::device) throw;
      note(fmt::format("leaving out pictures and sound: {}", error.what()));
    }
  }
  return plan_model(network, arguments);
}

}  // namespace quern::cli
