#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/reply.h"
#include "engine/service/requests.h"
#include "engine/service/task.h"

namespace quern::hosting {

/// The choices of one request, from their prompts to their updates. It never meets the generator.
class GenerationTask final : public TaskOf<GenerationUpdate, Generation> {
 public:
  using TaskOf::TaskOf;

  /// Adds `samples` choices. The seed of the first is that of `options`.
  void add_prompt(Prompt prompt, ReplyOptions options, int samples);
  int64_t prompt_tokens() { return result().usage.prompt_tokens; }

  bool all_started() const { return started_ == choices_.size(); }
  bool all_finished() const { return finished_ == choices_.size(); }
  /// What a tower has yet to see before the next choice can start, if anything.
  Excerpt* unseen_excerpt() const;
  /// The next choice, and its request.
  std::pair<int, Request> start_choice();

  bool has_finished(int choice) const { return choices_[choice].reader.finished(); }
  /// Takes an event of choice `index`, and adds the updates that are due to `outbox`. While the
  /// listener is more than `most_backlog` behind, they are merged as far as their order allows.
  void take(int index, const Event& event, int most_backlog,
            std::vector<Courier::Delivery>& outbox);

 private:
  struct Question {
    Prompt prompt;
    ReplyOptions options;
  };
  struct Choice {
    size_t question = 0;
    int sample = 0;
    ReplyReader reader;
    GenerationUpdate unsent;
    bool has_spoken = false;
  };

  void finish(Choice& choice);
  Courier::Delivery send(Choice& choice);

  std::vector<Question> questions_;
  std::vector<Choice> choices_;
  size_t started_ = 0;
  size_t finished_ = 0;
};

}  // namespace quern::hosting
