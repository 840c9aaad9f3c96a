#include "engine/service/language_host.h"

#include <algorithm>
#include <utility>

#include "engine/service/refusal.h"
#include "engine/service/transcription.h"
#include "engine/transcribe.h"

namespace quern::hosting {
namespace {

void check_counts(const GenerationRequest& request) {
  const int64_t choices = std::ssize(request.prompts) * request.choices;
  if (request.choices < 1 || choices < 1 || choices > GenerationRequest::kMostChoices) {
    fail(Fault::usage, "{} prompts with {} choices each: expected 1 to {} choices in all",
         request.prompts.size(), request.choices, GenerationRequest::kMostChoices);
  }
  if (const int least = request.echo ? 0 : 1; request.max_tokens.value_or(least) < least) {
    fail(Fault::usage, "the token limit is {}: expected {} or more", *request.max_tokens, least);
  }
  int64_t stop_bytes = 0;
  for (const std::string& stop : request.stop_strings) stop_bytes += std::ssize(stop);
  if (std::ssize(request.stop_strings) > GenerationRequest::kMostStopStrings ||
      stop_bytes > GenerationRequest::kMostStopBytes) {
    fail(Fault::usage, "{} stop strings of {} bytes in all: expected at most {}, of {} bytes",
         request.stop_strings.size(), stop_bytes, GenerationRequest::kMostStopStrings,
         GenerationRequest::kMostStopBytes);
  }
}

// Without the operator's limit, a request may have the next budget above the model's own.
void set_budgets(VisionTower& tower, std::optional<int> limit) {
  if (limit) {
    tower.picture_budget = tower.frame_budget = *limit;
  } else if (tower.picture_budget < kTokenBudgets.back()) {
    tower.detailed_budget = *std::ranges::upper_bound(kTokenBudgets, tower.picture_budget);
  }
}

GenerationTask& generation_of(Task& task) {
  return static_cast<GenerationTask&>(task);
}

}  // namespace

LanguageHost::LanguageHost(const Setting& setting, const Checkpoint& checkpoint)
    : Host(setting),
      prompter_(checkpoint.path),
      workload_{.streams = options().streams, .context = source().context, .serving = true},
      network_(trace_network(checkpoint)),
      backend_(setting.open_backend()) {
  if (backend_->is_gpu()) workload_.spill = setting.backend_options();
  network_.towers = available_towers(checkpoint, notes_);
  if (network_.towers.vision) set_budgets(*network_.towers.vision, source().image_tokens);
  if (workload_.context > network_.context) {
    notes_.push_back(fmt::format("--context {} is beyond the {} tokens that it was trained for",
                                 *workload_.context, network_.context));
  }
  try {
    chats_ = prompter_.can_chat();
    if (!chats_) notes_.emplace_back("it has no chat template");
  } catch (const Error& error) {
    notes_.push_back(fmt::format("it cannot chat: {}", error.what()));
  }
}

Appetite LanguageHost::appetite(int64_t room) {
  workload_.memory = room;
  return appetite_of(network_, *backend_, workload_);
}

void LanguageHost::plan(int64_t memory) {
  workload_.memory = memory;
  model_.emplace(std::move(network_), std::move(backend_), workload_,
                 [this](const std::string& line) { notes_.push_back(line); });
  prompts_.emplace(name(), prompter_, *model_);
}

void LanguageHost::describe(ModelStatus& status) const {
  const Network& network = model_->network();
  status.family = network.family;
  status.abilities = {.tokenizes = true,
                      .generates = true,
                      .chats = chats_,
                      .sees = network.towers.vision.has_value(),
                      .hears = network.towers.audio.has_value()};
  status.context = model_->context();
  status.vocabulary = model_->vocabulary();
  status.footprint = model_->plan().footprint;
  status.notes = notes_;
}

void LanguageHost::load(const Progress& progress) {
  model_->load(progress);
  model_->media_encoder().load(progress);
  generator_.emplace(*model_);
}

std::string LanguageHost::render(const Conversation& conversation) const {
  prompts_->require_chat();
  return prompter_.render(conversation);
}

int64_t LanguageHost::count_tokens(const Chat& chat) const {
  return std::ssize(prompts_->chat(chat).tokens);
}

GenerationJob LanguageHost::generate(const GenerationRequest& request) const {
  check_counts(request);
  const ReplyOptions reply{
      .max_tokens = request.only_logits ? 0 : request.max_tokens,
      .sampling = request.only_logits ? Sampling{.temperature = 0} : sampling_for(request.sampling),
      .stop_strings = request.stop_strings,
      .alternatives = request.alternatives,
      .echo = request.echo,
      .keeps_logits = request.only_logits,
      .step_tokens = request.step_tokens};
  const auto task = std::make_shared<GenerationTask>(desk());
  for (const PromptSource& source : request.prompts) {
    auto [prompt, dropped_messages] = prompts_->make(source, request);
    if (request.ignore_stop_tokens) {
      if (prompt.grammar)
        fail(Fault::usage, "a reply with tools or a format needs its stop tokens");
      prompt.stop_tokens.clear();
    }
    if (request.only_logits) prompt.suppress_tokens.clear();
    task->result().dropped_messages += dropped_messages;
    add_prompt(*task, std::move(prompt), reply, request.choices);
  }
  return {task, name(), task->prompt_tokens()};
}

Sampling LanguageHost::sampling_for(const SamplingChoices& choices) const {
  blaming(BadPart::Part::logit_bias, [&] {
    const Sampling biases = resolve_sampling({.seed = 0, .logit_bias = choices.logit_bias}, {});
    generator_->check({.prompt = {0}, .sampling = biases});
  });
  return resolve_sampling(choices, prompter_.advice());
}

TranscriptionJob LanguageHost::transcribe(const TranscriptionRequest& request) const {
  prompts_->require_sense(Medium::audio);
  prompts_->require_chat();
  const TranscribeOptions wording{.language = request.language, .hint = request.hint};
  const ReplyOptions reply{
      .max_tokens = wording.max_tokens,
      .sampling = resolve_sampling({{.temperature = request.temperature}}, {})};
  const auto task = std::make_shared<GenerationTask>(desk());
  ClipReader reader(request.recording, *model_->network().towers.audio);
  std::vector<double> ends;
  while (const std::shared_ptr<Excerpt> clip = reader.next()) {
    if (ends.emplace_back(reader.seconds()) > options().audio_seconds) {
      fail(Fault::bad_input, "{} is longer than the limit of {} s: send it in parts",
           request.recording.name(), options().audio_seconds);
    }
    add_prompt(*task, transcription_prompt(clip, prompter_, wording), reply, 1);
  }
  return transcription_of({task, name(), task->prompt_tokens()}, std::move(ends));
}

void LanguageHost::add_prompt(GenerationTask& task, Prompt prompt, ReplyOptions reply,
                              int samples) const {
  reply.reuse_cache = options().reuse_cache;
  generator_->check(request_for(prompt, reply));
  task.add_prompt(std::move(prompt), std::move(reply), samples);
}

void LanguageHost::accept(Task& task) {
  line_up(generation_of(task));
}

void LanguageHost::line_up(GenerationTask& task) {
  if (!task.all_started()) (task.unseen_excerpt() ? unseen_ : ready_).push_back(&task);
}

void LanguageHost::forget(Task& task) {
  if (generation_of(task).all_finished()) return;
  std::erase(unseen_, &task);
  std::erase(ready_, &task);
  std::erase_if(running_, [&](const auto& entry) {
    if (entry.second.task != &task) return false;
    generator_->cancel(entry.first);
    return true;
  });
}

void LanguageHost::work() {
  start_choices();
  const Stopwatch stopwatch;
  if (!unseen_.empty() && (tower_lead_ <= 0 || generator_->idle())) {
    run_tower();
    tower_lead_ = stopwatch.seconds();
  } else {
    run_step();
    tower_lead_ -= stopwatch.seconds();
  }
}

void LanguageHost::start_choices() {
  while (!ready_.empty() && std::ssize(running_) < workload_.streams) {
    GenerationTask& task = *ready_.front();
    ready_.pop_front();
    begin(task);
    on_behalf_of(task, [&] {
      auto [choice, request] = task.start_choice();
      const int prompt_tokens = static_cast<int>(request.prompt.size());
      running_.emplace(generator_->add(std::move(request)), Running{&task, choice, prompt_tokens});
      line_up(task);
    });
  }
}

void LanguageHost::run_tower() {
  GenerationTask& task = *unseen_.front();
  unseen_.pop_front();
  begin(task);
  on_behalf_of(task, [&] {
    // Another job with the same picture may have come first.
    if (Excerpt* excerpt = task.unseen_excerpt()) model_->media_encoder().encode(*excerpt);
    line_up(task);
  });
}

void LanguageHost::run_step() {
  std::span<const Event> events;
  try {
    events = generator_->step();
  } catch (...) {
    // Whatever the cause, the generator is of no more use.
    throw Error(Fault::device, current_error().what());
  }
  const double now = clock_.seconds();
  for (const Event& event : events) take(event, now);
}

void LanguageHost::take(const Event& event, double now) {
  const auto found = running_.find(event.request);
  if (found == running_.end()) return;  // an earlier event of this step ended its task
  GenerationTask& task = *found->second.task;
  if (event.error) return end(task, event.error);
  const int choice = found->second.choice;
  count(found->second, event, now);
  on_behalf_of(task, [&] {
    if (event.logits_row) task.result().logits = generator_->logits(event);
    task.take(choice, event, options().backlog, outbox());
    if (!task.has_finished(choice)) return;
    if (!event.finish) generator_->cancel(event.request);  // a stop string has ended it
    running_.erase(found);
    if (task.all_finished()) end(task);
  });
}

void LanguageHost::count(Running& running, const Event& event, double now) {
  ModelStatistics& totals = statistics();
  Task::Record& record = running.task->record();
  if (!std::exchange(running.counted, true)) {
    totals.prompt_tokens += running.prompt_tokens;
    totals.cached_tokens += event.cached_tokens;
    if (running.choice == 0) *record.waited += event.queued_seconds;
  }
  if (event.of_prompt || event.token == kNoToken) return;
  ++totals.generated_tokens;
  if (running.last_token) {
    totals.per_token.add(now - *running.last_token);
  } else if (running.choice == 0) {
    totals.first_token.add(record.age.seconds());
  }
  running.last_token = now;
}

void LanguageHost::take_stock() {
  const SchedulerStatistics cache = generator_->statistics();
  ModelStatistics& totals = statistics();
  totals.pages = cache.pages_used + cache.pages_cached + cache.pages_free;
  totals.pages_in_use = cache.pages_used;
  totals.pages_cached = cache.pages_cached;
  totals.preemptions = cache.preemptions;
}

}  // namespace quern::hosting
