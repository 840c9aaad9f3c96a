#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/api/answer.h"
#include "server/api/settings.h"
#include "server/http/multipart.h"

namespace quern::api {
namespace {

std::string_view read_format(const Field& form) {
  const Field format = form["response_format"];
  const std::string_view name = format.text_or("json");
  constexpr std::string_view kNoTimes = "needs the times of words, which the model does not give";
  if (name == "srt" || name == "vtt") format.refuse(kNoTimes, Fault::unsupported);
  if (const Field times = form["timestamp_granularities"])
    times.refuse(kNoTimes, Fault::unsupported);
  return format.one_of({"json", "text", "verbose_json"});
}

class TranscriptAnswer final : public JobAnswer<std::string, Transcript> {
 public:
  TranscriptAnswer(const Call& call, const Field& form)
      : JobAnswer(call, form["stream"].flag_or(false)),
        format_(read_format(form)),
        language_(form["language"].text_or("unknown")) {}

 private:
  void on_update(const std::string& piece) override {
    if (!streamed() || piece.empty()) return;
    send_typed("transcript.text.delta", JsonObject().add("delta", piece));
  }

  void on_done(const Transcript& transcript) override {
    JsonObject json;
    json.add("text", transcript.text);
    const auto is_cut = [](const Segment& part) { return part.finish != Finish::stop; };
    if (std::ranges::any_of(transcript.segments, is_cut)) json.add("unfinished", true);
    if (streamed()) {
      send_typed("transcript.text.done", json.add("usage", token_usage(transcript.usage)));
      return close_stream();
    }
    if (format_ == "text") return send(transcript.text, "text/plain; charset=utf-8");
    if (format_ == "json") return send(json.add("usage", token_usage(transcript.usage)).text());
    send(json.add("language", language_)
             .add("duration", transcript.seconds)
             .add("usage", JsonObject().add("type", "duration").add("seconds", transcript.seconds))
             .text());
  }

  static JsonObject token_usage(const Usage& usage) {
    return JsonObject()
        .add("type", "tokens")
        .add("input_tokens", usage.prompt_tokens)
        .add("output_tokens", usage.generated_tokens)
        .add("total_tokens", usage.prompt_tokens + usage.generated_tokens);
  }

  std::string format_;
  std::string language_;
};

}  // namespace

void transcriptions(const Call& call) {
  const std::vector<http::FormPart> parts = http::parse_form(call.request);
  std::vector<std::pair<std::string_view, std::string_view>> fields;
  std::optional<MediaSource> recording;
  for (const http::FormPart& part : parts) {
    if (part.name == "file") {
      recording.emplace("file", std::string(part.content));
    } else {
      // The items of a list are named "key[]".
      fields.emplace_back(std::string_view(part.name).substr(0, part.name.find('[')), part.content);
    }
  }
  const Document document(fields);
  const Field form = document.root();
  if (!recording) form["file"].refuse("is missing");
  refuse_any_of(form, {"include", "keywords", "languages", "known_speaker_names",
                       "known_speaker_references"});
  form["chunking_strategy"].one_of({"auto"});
  const auto answer = std::make_shared<TranscriptAnswer>(call, form);
  answer->follow(call.service.transcribe(
      {.model = std::string(form["model"].text_or("")),
       .recording = *recording,
       .language = form["language"].optional_text(),
       .hint = std::string(form["prompt"].text_or("")),
       .temperature = form["temperature"].optional_number(0, kHottest).value_or(0)}));
}

}  // namespace quern::api
