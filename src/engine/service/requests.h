// What front doors ask of a service, and what they hear back.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/reply.h"
#include "engine/sampling.h"
#include "engine/service/job.h"
#include "engine/transcribe.h"
#include "media/picture.h"
#include "media/source.h"
#include "text/chat.h"

namespace quern {

/// Of a job that gives nothing but its result.
struct NoUpdate {};

struct Usage {
  int64_t prompt_tokens = 0;  // each prompt once, its media and cached tokens included
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;  // of all the choices, reasoning and stop tokens included
  int64_t reasoning_tokens = 0;
};

struct ChatMedia {
  Medium medium;
  MediaSource source;
  Detail detail = Detail::usual;  // of a picture
};

struct Chat {
  Conversation conversation;
  std::vector<ChatMedia> media;  // one for each attachment of the messages, in order
};

/// Tokens among which media stand.
struct Passage {
  std::vector<TokenId> tokens;
  Placements media;
  int added_tokens = 0;  // see Prompt for these two
  int drawn_tokens = 0;
};

/// A text has no template, and gets a BOS if the vocabulary wants one. Ids are taken as they are.
using PromptSource = std::variant<Chat, std::string, std::vector<TokenId>, Passage>;

struct GenerationRequest {
  static constexpr int kMostChoices = 2048;  // of all the prompts together
  static constexpr int kMostStopStrings = 64;
  static constexpr int kMostStopBytes = 4096;  // of all together

  std::string model;
  std::vector<PromptSource> prompts;
  /// For each prompt, and each with its own random stream. Choice `prompt * choices + sample`.
  int choices = 1;
  /// Otherwise, or if there is less room, until the context is full. It may be 0 with `echo`.
  std::optional<int> max_tokens;
  SamplingChoices sampling;
  std::vector<std::string> stop_strings;
  bool ignore_stop_tokens = false;
  /// Asks for log-probabilities, with this many alternatives for each token.
  std::optional<int> alternatives;
  /// Gives a text or ids back before the reply, and scores them if `alternatives` is set.
  bool echo = false;
  /// A chat that does not fit loses its oldest turns, but never its opening system messages or its
  /// last turn.
  bool drop_old_turns = false;
  /// Generates nothing, and gives the logits that follow its one prompt.
  bool only_logits = false;
  std::optional<int> step_tokens;  // the most of a prompt in one step
};

/// What one choice gains. Joined, the updates are its Reply.
struct GenerationUpdate {
  int choice = 0;
  int cached_tokens = 0;  // of its prompt
  std::string echo;       // in its first update
  ReplyDelta delta;
  std::vector<TokenOdds> odds;
  const Reply* reply = nullptr;  // in its last update; it lasts until the callback returns
};

struct Generation {
  std::vector<Reply> choices;
  Usage usage;
  int dropped_messages = 0;
  std::vector<float> logits;  // see `only_logits`
};

using GenerationJob = Job<GenerationUpdate, Generation>;

struct TranscriptionRequest {
  std::string model;
  MediaSource recording;
  std::optional<std::string> language;  // its name in English, or a code such as "de"
  std::string hint;                     // words or spellings to expect
  float temperature = 0;
};

struct Transcript {
  std::string text;  // the segments, with a space between them
  std::vector<Segment> segments;
  double seconds = 0;
  Usage usage;
};

/// Its updates are the pieces of Transcript::text.
using TranscriptionJob = Job<std::string, Transcript>;

struct EmbeddingRequest {
  static constexpr int kMostInputs = 2048;
  using Input = std::variant<std::string, std::vector<TokenId>, ChatMedia>;

  std::string model;
  std::vector<Input> inputs;        // errors name one by its index: "input[3]"
  std::optional<std::string> task;  // picks the checkpoint's prompt for texts
  std::optional<int> dimensions;
  bool truncate = false;
};

struct Embeddings {
  int dimensions = 0;
  std::vector<float> vectors;  // [inputs, dimensions], each of unit length
  std::vector<int> truncated;  // the inputs that were cut
};

using EmbeddingJob = Job<NoUpdate, Embeddings>;

struct RerankRequest {
  std::string model;
  std::string query;
  std::vector<std::string> documents;  // at most EmbeddingRequest::kMostInputs
  bool truncate = false;
};

struct Ranking {
  std::vector<float> scores;   // of each document; higher is more relevant
  std::vector<int> order;      // the best first, and equals in their own order
  std::vector<int> truncated;  // the documents that were cut, or whose query was
};

using RerankJob = Job<NoUpdate, Ranking>;

/// What is left out is the model's own choice.
struct PaintingRequest {
  static constexpr int kMostPictures = 10;

  std::string model;
  std::string prompt;
  std::optional<std::string> negative_prompt;
  int pictures = 1;
  std::optional<PictureSize> size;
  std::optional<int> steps;
  float share_of_steps = 1;  // without `steps`: of the model's own number
  std::optional<float> guidance;
  std::optional<uint64_t> seed;  // of the first picture; each later one adds 1
  int previews = 0;              // of each picture, evenly spread; none when memory is short
};

/// Follows each step.
struct PaintingUpdate {
  int picture = 0;
  int step = 0;  // from 1 to `steps`
  int steps = 0;
  std::optional<Picture> preview;
};

struct Pictures {
  std::vector<Picture> pictures;
  std::vector<std::string> settings;  // of each, for a PNG to carry
  uint64_t seed = 0;
};

using PaintingJob = Job<PaintingUpdate, Pictures>;

}  // namespace quern
