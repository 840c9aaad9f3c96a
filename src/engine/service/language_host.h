#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/generator.h"
#include "engine/service/generation_task.h"
#include "engine/service/host.h"
#include "engine/service/prompt_maker.h"

namespace quern::hosting {

/// Serves a model that generates text. Jobs take turns to start a choice, so one with many keeps
/// nobody waiting, and the towers get no more time than the steps between them.
class LanguageHost final : public Host {
 public:
  LanguageHost(const Setting& setting, const Checkpoint& checkpoint);

  Appetite appetite(int64_t room) override;
  void plan(int64_t memory) override;
  void describe(ModelStatus& status) const override;
  void load(const Progress& progress) override;
  const Backend& backend() const override { return model_ ? model_->backend() : *backend_; }
  const Tokenizer& tokenizer() const override { return prompter_.tokenizer(); }

  std::string render(const Conversation& conversation) const;
  int64_t count_tokens(const Chat& chat) const;
  Passage passage(std::string_view text, std::span<const ChatMedia> media) const {
    return prompts_->passage(text, media);
  }
  GenerationJob generate(const GenerationRequest& request) const;
  TranscriptionJob transcribe(const TranscriptionRequest& request) const;

 private:
  /// A choice that the generator has.
  struct Running {
    GenerationTask* task = nullptr;
    int choice = 0;
    int prompt_tokens = 0;
    bool counted = false;              // its prompt is in the statistics
    std::optional<double> last_token;  // by `clock_`
  };

  Sampling sampling_for(const SamplingChoices& choices) const;
  void add_prompt(GenerationTask& task, Prompt prompt, ReplyOptions reply, int samples) const;

  void accept(Task& task) override;
  void forget(Task& task) override;
  void work() override;
  bool has_loose_ends() const override { return !generator_->idle(); }
  void take_stock() override;

  void line_up(GenerationTask& task);
  void start_choices();
  void run_tower();
  void run_step();
  void take(const Event& event, double now);
  void count(Running& running, const Event& event, double now);

  Prompter prompter_;
  bool chats_ = false;
  Workload workload_;
  std::vector<std::string> notes_;
  Network network_;                   // until it is planned
  std::unique_ptr<Backend> backend_;  // likewise
  std::optional<Model> model_;
  std::optional<PromptMaker> prompts_;
  std::optional<Generator> generator_;

  std::deque<GenerationTask*> unseen_;  // their next choice waits for a tower
  std::deque<GenerationTask*> ready_;   // their next choice waits for a stream
  std::unordered_map<RequestId, Running> running_;
  double tower_lead_ = 0;  // seconds that the towers have had more than the steps
  Stopwatch clock_;
};

}  // namespace quern::hosting
