#include "engine/service/transcription.h"

#include <memory>
#include <utility>

namespace quern::hosting {
namespace {

class Transcriber {
 public:
  Transcriber(const std::vector<double>& ends, TranscriptionJob::Listener listener)
      : listener_(std::move(listener)), finished_(ends.size()) {
    for (const double end : ends) {
      transcript_.segments.push_back({std::exchange(transcript_.seconds, end), end});
    }
  }

  void take(const GenerationUpdate& update) {
    Segment& segment = transcript_.segments[update.choice];
    segment.text += update.delta.answer;
    if (update.reply != nullptr) {
      segment.finish = update.reply->finish;
      finished_[update.choice] = true;
    }
    const size_t known = transcript_.text.size();
    extend_text();
    if (transcript_.text.size() > known && listener_.on_update) {
      listener_.on_update(transcript_.text.substr(known));
    }
  }

  void finish(const Usage& usage) {
    transcript_.usage = usage;
    if (listener_.on_done) listener_.on_done(std::move(transcript_));
  }

 private:
  void extend_text() {
    std::string& text = transcript_.text;
    for (; current_ < finished_.size(); ++current_, copied_ = 0) {
      const std::string& part = transcript_.segments[current_].text;
      if (copied_ == 0 && !part.empty() && !text.empty()) text += ' ';
      text.append(part, std::exchange(copied_, part.size()));
      if (!finished_[current_]) return;
    }
  }

  TranscriptionJob::Listener listener_;
  Transcript transcript_;
  std::vector<bool> finished_;  // for each segment
  size_t current_ = 0;          // the first segment that the text does not hold in full
  size_t copied_ = 0;           // the bytes of it that the text does hold
};

class Transcription final : public TranscriptionJob::State {
 public:
  Transcription(GenerationJob clips, std::vector<double> ends)
      : clips_(std::move(clips)), ends_(std::move(ends)) {}

  void start(TranscriptionJob::Listener listener) override {
    auto on_error = std::exchange(listener.on_error, {});
    const auto transcriber = std::make_shared<Transcriber>(ends_, std::move(listener));
    clips_.start({[transcriber](const GenerationUpdate& update) { transcriber->take(update); },
                  [transcriber](const Generation& whole) { transcriber->finish(whole.usage); },
                  std::move(on_error)});
  }

  void cancel() override { clips_.cancel(); }

 private:
  GenerationJob clips_;
  std::vector<double> ends_;
};

}  // namespace

TranscriptionJob transcription_of(const GenerationJob& clips, std::vector<double> ends) {
  return {std::make_shared<Transcription>(clips, std::move(ends)), clips.model(),
          clips.prompt_tokens()};
}

}  // namespace quern::hosting
