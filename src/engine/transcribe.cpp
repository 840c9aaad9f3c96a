#include "engine/transcribe.h"

#include <map>

#include "base/error.h"
#include "engine/reply.h"

namespace quern {
namespace {

// The prompt names a language, where clients send its ISO 639-1 code.
std::string language_name(const std::string& language) {
  static const std::map<std::string, std::string> kNames{
      {"ar", "Arabic"},    {"bn", "Bengali"},   {"ca", "Catalan"},    {"cs", "Czech"},
      {"da", "Danish"},    {"de", "German"},    {"el", "Greek"},      {"en", "English"},
      {"es", "Spanish"},   {"fa", "Persian"},   {"fi", "Finnish"},    {"fr", "French"},
      {"he", "Hebrew"},    {"hi", "Hindi"},     {"hu", "Hungarian"},  {"id", "Indonesian"},
      {"it", "Italian"},   {"ja", "Japanese"},  {"ko", "Korean"},     {"ms", "Malay"},
      {"nl", "Dutch"},     {"no", "Norwegian"}, {"pl", "Polish"},     {"pt", "Portuguese"},
      {"ro", "Romanian"},  {"ru", "Russian"},   {"sv", "Swedish"},    {"sw", "Swahili"},
      {"ta", "Tamil"},     {"te", "Telugu"},    {"th", "Thai"},       {"tr", "Turkish"},
      {"uk", "Ukrainian"}, {"ur", "Urdu"},      {"vi", "Vietnamese"}, {"zh", "Chinese"}};
  const auto found = kNames.find(language);
  return found == kNames.end() ? language : found->second;
}

// The wording that Google advises for Gemma 4, and a line of ours for the hint.
std::string instruction(const TranscribeOptions& options) {
  return fmt::format(
      "Transcribe the following speech segment in {}.\n\n"
      "Follow these specific instructions for formatting the answer:\n"
      "* Only output the transcription, with no newlines.\n"
      "* When transcribing numbers, write the digits, i.e. write 1.7 and not one point seven, and "
      "write 3 instead of three.{}",
      options.language ? fmt::format("{0} into {0} text", language_name(*options.language))
                       : "its original language",
      options.hint.empty() ? "" : "\n* Spell names and terms as this text does: " + options.hint);
}

}  // namespace

Prompt transcription_prompt(const std::shared_ptr<Excerpt>& clip, const Prompter& prompter,
                            const TranscribeOptions& options) {
  const std::vector<MediaItem> media{{Medium::audio, {clip}}};
  return prompter.chat({{user_message(instruction(options), media)}, Reasoning::off}, media);
}

int64_t TranscribeOptions::longest_sequence() const {
  constexpr int64_t kClipAndInstruction = 2048;
  return kClipAndInstruction + max_tokens;
}

void transcribe(Model& model, const Prompter& prompter, const MediaSource& recording,
                const TranscribeOptions& options, const TranscriptListener& listener,
                const Progress& progress) {
  const std::optional<AudioTower>& tower = model.network().towers.audio;
  if (!tower) fail(Fault::unsupported, "the model is loaded without an audio tower");
  const ReplyOptions greedy{.max_tokens = options.max_tokens, .sampling = {.temperature = 0}};
  ClipReader reader(recording, *tower);
  std::optional<Generator> generator;
  Segment segment;
  while (const std::shared_ptr<Excerpt> clip = reader.next()) {
    const Prompt prompt = transcription_prompt(clip, prompter, options);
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
