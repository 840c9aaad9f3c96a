// The pictures, video and sound that commands are given, and the towers that they need.
#pragma once

#include <vector>

#include "checkpoint/checkpoint.h"
#include "cli/commands.h"
#include "engine/excerpt.h"
#include "engine/model.h"

namespace quern::cli {

/// Opens the files at once, so that a wrong one is refused before a model is downloaded.
class MediaInputs {
 public:
  explicit MediaInputs(const std::vector<MediaFile>& files);

  struct Input {
    Medium medium;
    MediaSource source;
  };

  const std::vector<Input>& inputs() const { return inputs_; }
  Senses senses() const;
  /// Decodes them for the network's towers.
  std::vector<MediaItem> read(const Network& network, const ModelArguments& arguments) const;

 private:
  std::vector<Input> inputs_;
};

/// Says so if a recording became several clips.
void note_clips(const MediaItem& item);

/// With the budget of --image-tokens.
Towers towers_for(const Checkpoint& checkpoint, const Senses& senses,
                  const ModelArguments& arguments);

/// Plans for all the towers that the checkpoint has, or, with a note, for none if they cannot run.
Model plan_with_towers(const Checkpoint& checkpoint, const Network& network,
                       const ModelArguments& arguments);

}  // namespace quern::cli
