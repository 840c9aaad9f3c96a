// Speech to text, for recordings of any length.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model.h"
#include "engine/prompter.h"
#include "engine/request.h"

namespace quern {

struct TranscribeOptions {
  std::optional<std::string> language;  // its name in English, or its code; else the model tells
  int max_tokens = 512;                 // for one segment, in case the model repeats itself
  std::string hint;                     // words or spellings to expect

  /// For Workload::longest.
  int64_t longest_sequence() const;
};

/// The part of a recording between two cuts.
struct Segment {
  double start = 0;  // in seconds
  double end = 0;
  std::string text;
  Finish finish = Finish::stop;
};

struct TranscriptListener {
  /// Hears what each step adds to a segment, which may be nothing, and says whether to go on.
  std::function<bool(std::string_view)> on_text;
  std::function<void(const Segment&)> on_segment;
};

/// Asks for the words of one clip.
Prompt transcription_prompt(const std::shared_ptr<Excerpt>& clip, const Prompter& prompter,
                            const TranscribeOptions& options);

/// Cuts the recording at pauses, and takes the likeliest token each time. `model` must have its
/// audio tower, and is loaded once the recording has proved readable. A cancelled segment is the
/// last.
void transcribe(Model& model, const Prompter& prompter, const MediaSource& recording,
                const TranscribeOptions& options, const TranscriptListener& listener,
                const Progress& progress = {});

}  // namespace quern
