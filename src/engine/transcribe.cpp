#include "engine/transcribe.h"

#include "base/error.h"
#include "engine/reply.h"

namespace quern {
namespace {

// The wording that Google advises for Gemma 4.
std::string instruction(const std::optional<std::string>& language) {
  return fmt::format(
      "Transcribe the following speech segment in {}.\n\n"
      "Follow these specific instructions for formatting the answer:\n"
      "* Only output the transcription, with no newlines.\n"
      "* When transcribing numbers, write the digits, i.e. write 1.7 and not one point seven, and "
      "write 3 instead of three.",
      language ? fmt::format("{0} into {0} text", *language) : "its original language");
}

Prompt prompt_for(const MediaItem& clip, Prompter& prompter, const TranscribeOptions& options) {
  const std::span media(&clip, 1);
  return prompter.chat({{user_message(instruction(options.language), media)}, Reasoning::off},
                       media);
}

}  // namespace

int64_t TranscribeOptions::longest_sequence() const {
  constexpr int64_t kClipAndInstruction = 2048;
  return kClipAndInstruction + max_tokens;
}

void transcribe(Model& model, Prompter& prompter, const MediaSource& recording,
                const TranscribeOptions& options, const TranscriptListener& listener,
                const Progress& progress) {
  const std::optional<AudioTower>& tower = model.network().towers.audio;
  if (!tower) fail(Fault::unsupported, "the model is loaded without an audio tower");
  const ReplyOptions greedy{.max_tokens = options.max_tokens, .sampling = {.temperature = 0}};
  ClipReader reader(recording, *tower);
  std::optional<Generator> generator;
  Segment segment;
  while (const std::shared_ptr<Excerpt> clip = reader.next()) {
    const Prompt prompt = prompt_for({Medium::audio, {clip}}, prompter, options);
    check_request(request_for(prompt, greedy), model.context(), model.vocabulary());
    if (!generator) {
      model.load(progress);
      generator.emplace(model);
    }
    const Reply reply = generate_reply(*generator, prompt, greedy, [&](const ReplyDelta& delta) {
      return listener.on_text(delta.answer);
    });
    segment = {segment.end, reader.seconds(), reply.answer, reply.finish};
    listener.on_segment(segment);
    if (reply.finish == Finish::cancelled) return;
  }
}

}  // namespace quern
