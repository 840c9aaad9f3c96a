#include "engine/service/encoder_host.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "engine/service/refusal.h"

namespace quern::hosting {
namespace {

void check_count(size_t count, std::string_view what) {
  if (count >= 1 && count <= EmbeddingRequest::kMostInputs) return;
  fail(Fault::usage, "there are {} {}: expected 1 to {}", count, what,
       EmbeddingRequest::kMostInputs);
}

Overflow overflow_of(bool truncate) {
  return truncate ? Overflow::truncate : Overflow::refuse;
}

std::string input_name(size_t index) {
  return fmt::format("input[{}]", index);
}

Sequence sequence_of(const EmbeddingRequest::Input& input, const Embedder& embedder,
                     const TaskPrompt& prompt, Overflow overflow) {
  const auto* text = std::get_if<std::string>(&input);
  if (text == nullptr) return embedder.sequence_of(std::get<std::vector<TokenId>>(input), overflow);
  if (text->empty()) fail(Fault::bad_input, "there is no text to embed");
  return embedder.tokenize(*text, prompt, overflow);
}

std::vector<int> truncated_of(std::span<const Sequence> sequences) {
  std::vector<int> indexes;
  for (int index = 0; index < std::ssize(sequences); ++index) {
    if (sequences[index].truncated) indexes.push_back(index);
  }
  return indexes;
}

}  // namespace

/// The sequences of a task of either kind, and the rows that the network has given for them.
class EncoderHost::Inputs {
 public:
  virtual ~Inputs() = default;
  virtual Task& task() = 0;
  /// Makes the task's result from the rows.
  virtual void complete(const Embedder& embedder) = 0;

  int64_t tokens() const {
    int64_t count = 0;
    for (const Sequence& sequence : sequences) count += sequence.length();
    return count;
  }

  std::vector<Sequence> sequences;
  std::map<size_t, MediaItem> unseen;  // by index; a tower has yet to make their sequences
  TaskPrompt prompt;
  size_t taken = 0;         // by steps, which leave them empty
  std::vector<float> rows;  // [sequences, width]
};

class EncoderHost::EmbeddingTask final : public TaskOf<NoUpdate, Embeddings>, public Inputs {
 public:
  using TaskOf::TaskOf;
  Task& task() override { return *this; }

  void complete(const Embedder& embedder) override {
    Embeddings& embeddings = result();
    embedder.make_vectors(
        rows, embeddings.vectors,
        {.dimensions = embeddings.dimensions, .unit_length = true, .name_of = input_name});
  }
};

class EncoderHost::RerankTask final : public TaskOf<NoUpdate, Ranking>, public Inputs {
 public:
  using TaskOf::TaskOf;
  Task& task() override { return *this; }

  void complete(const Embedder& embedder) override {
    Ranking& ranking = result();
    ranking.scores = embedder.make_scores(rows);
    ranking.order.resize(ranking.scores.size());
    std::iota(ranking.order.begin(), ranking.order.end(), 0);
    std::ranges::stable_sort(ranking.order, std::greater(),
                             [&](int index) { return ranking.scores[index]; });
  }
};

EncoderHost::EncoderHost(const Setting& setting, const Checkpoint& checkpoint)
    : Host(setting),
      path_(checkpoint.path),
      network_(trace_encoder(checkpoint)),
      backend_(setting.open_backend()),
      plan_options_{
          .context = std::min(network_.context, source().context.value_or(network_.context)),
          .deterministic = setting.backend_options().batch_invariant} {
  if (source().embeds_media) network_.towers = available_towers(checkpoint, network_.notes);
}

Appetite EncoderHost::appetite(int64_t /*room*/) {
  const int64_t towers = MediaEncoder(network_.towers, *backend_).footprint().total();
  const Appetite text = appetite_of(network_, *backend_, plan_options_);
  return {text.least + towers, text.most + towers};
}

void EncoderHost::plan(int64_t memory) {
  plan_options_.memory = memory;
  embedder_.emplace(std::move(network_), path_, std::move(backend_), plan_options_);
  embedder_->tokenizer();  // a missing vocabulary is the model's fault, not the first request's
}

void EncoderHost::describe(ModelStatus& status) const {
  const EncoderNetwork& network = embedder_->network();
  status.family = network.family;
  status.abilities = {.tokenizes = true,
                      .sees = network.towers.vision.has_value(),
                      .hears = network.towers.audio.has_value(),
                      .embeds = !network.reranker,
                      .reranks = true};
  status.context = embedder_->limit();
  status.dimensions = network.reranker ? 0 : embedder_->dimensions();
  status.footprint = embedder_->encoder().footprint() + embedder_->media_encoder().footprint();
  status.notes = network.notes;
}

void EncoderHost::load(const Progress& progress) {
  embedder_->encoder().load(progress);
}

EmbeddingJob EncoderHost::embed(const EmbeddingRequest& request) const {
  check_count(request.inputs.size(), "inputs");
  const auto task = std::make_shared<EmbeddingTask>(desk());
  const int dimensions =
      blaming(BadPart::Part::dimensions, [&] { return embedder_->dimensions(request.dimensions); });
  task->prompt = blaming(BadPart::Part::task, [&] { return embedder_->prompt(request.task); });
  for (const EmbeddingRequest::Input& input : request.inputs) {
    const size_t index = task->sequences.size();
    task->sequences.push_back(naming(input_name(index), [&] {
      const auto* media = std::get_if<ChatMedia>(&input);
      if (media == nullptr)
        return sequence_of(input, *embedder_, task->prompt, overflow_of(request.truncate));
      task->unseen.emplace(index, embedder_->read(media->source, media->medium));
      return Sequence{};
    }));
  }
  task->rows.resize(task->sequences.size() * embedder_->encoder().width());
  task->result() = {dimensions, std::vector<float>(task->sequences.size() * dimensions),
                    truncated_of(task->sequences)};
  return {task, name(), task->tokens()};
}

RerankJob EncoderHost::rerank(const RerankRequest& request) const {
  const size_t documents = request.documents.size();
  check_count(documents, "documents");
  const auto task = std::make_shared<RerankTask>(desk());
  task->sequences =
      embedder_->rerank_inputs(request.query, request.documents, overflow_of(request.truncate));
  task->rows.resize(task->sequences.size() * embedder_->encoder().width());
  const std::span<Sequence> of_documents = std::span(task->sequences).last(documents);
  if (task->sequences.size() > documents && task->sequences.front().truncated) {
    for (Sequence& document : of_documents) document.truncated = true;
  }
  task->result().truncated = truncated_of(of_documents);
  return {task, name(), task->tokens()};
}

void EncoderHost::accept(Task& task) {
  waiting_.push_back(&dynamic_cast<Inputs&>(task));
}

void EncoderHost::forget(Task& task) {
  std::erase(waiting_, &dynamic_cast<Inputs&>(task));
}

void EncoderHost::work() {
  fill_step();
  if (step_.empty()) return;
  Encoder& encoder = embedder_->encoder();
  const size_t width = encoder.width();
  rows_.resize(step_.size() * width);
  encoder.run(step_, rows_);
  for (size_t row = 0; row < claims_.size(); ++row) {
    Inputs& inputs = *claims_[row].inputs;
    std::copy_n(&rows_[row * width], width, &inputs.rows[claims_[row].index * width]);
    statistics().prompt_tokens += step_[row].length();
    if (claims_[row].index + 1 < inputs.sequences.size()) continue;
    on_behalf_of(inputs.task(), [&] {
      inputs.complete(*embedder_);
      end(inputs.task());
    });
  }
}

void EncoderHost::fill_step() {
  step_.clear();
  claims_.clear();
  Encoder::Room room = embedder_->encoder().room();
  while (!waiting_.empty()) {
    Inputs& inputs = *waiting_.front();
    // A tower gets a piece of work to itself, and so its failure leaves no claim behind.
    if (inputs.unseen.contains(inputs.taken) && (!step_.empty() || !see_next(inputs))) return;
    Sequence& sequence = inputs.sequences[inputs.taken];
    if (!room.take(sequence)) return;
    begin(inputs.task());
    step_.push_back(std::move(sequence));
    claims_.push_back({&inputs, inputs.taken++});
    waiting_.pop_front();
    if (inputs.taken < inputs.sequences.size()) waiting_.push_back(&inputs);
  }
}

// False if that has ended the task.
bool EncoderHost::see_next(Inputs& inputs) {
  on_behalf_of(inputs.task(), [&] {
    const InputPart part = std::move(inputs.unseen.extract(inputs.taken).mapped());
    inputs.sequences[inputs.taken] = naming(input_name(inputs.taken), [&] {
      return embedder_->compose({&part, 1}, inputs.prompt, Overflow::refuse);
    });
  });
  return !inputs.task().record().over;
}

}  // namespace quern::hosting
