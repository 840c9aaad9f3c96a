#include "engine/embedder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "checkpoint/file_checks.h"

namespace quern {
namespace {

constexpr FrameSampling kFrames{.most = 32, .per_second = 1};

EncoderWorkload workload_of(const EncoderNetwork& network, const EmbedderOptions& options,
                            int64_t reserved) {
  if (options.context > network.positions) {
    fail(Fault::usage, "--context {} is beyond the model's {} positions", *options.context,
         network.positions);
  }
  return {.longest = options.context.value_or(network.context),
          .tokens_per_result = Encoder::kTokensPerSequence,
          .total = options.total,
          .memory = options.memory,
          .reserved = reserved,
          .deterministic = options.deterministic};
}

// Any model may be told which side of a search a text is on, whether or not it cares.
std::string prompt_of_task(const std::map<std::string, std::string>& prompts,
                           const std::string& task) {
  if (prompts.contains(task)) return prompts.at(task);
  if (task == "query") return "";
  if (task == "document") {
    for (const char* name : {"passage", "corpus"}) {
      if (prompts.contains(name)) return prompts.at(name);
    }
    return "";
  }
  auto known = prompts;
  known.insert({{"query", ""}, {"document", ""}});
  fail(Fault::usage, "the model has no task {}; it has {}", printable(task),
       fmt::join(std::views::keys(known), ", "));
}

std::string with_title(std::string prompt, const std::string& title) {
  constexpr std::string_view kUntitled = "title: none";
  const size_t at = prompt.find(kUntitled);
  if (at == std::string::npos) {
    fail(Fault::usage, "the prompt {:?} has no place for a title; put the title in the text",
         prompt);
  }
  return title.empty() ? prompt : prompt.replace(at, kUntitled.size(), "title: " + title);
}

double dot(std::span<const float> left, std::span<const float> right) {
  return std::transform_reduce(left.begin(), left.end(), right.begin(), 0.0, std::plus(),
                               std::multiplies<double>());
}

// What divides a vector to normalise it. As in PyTorch, zeros stay zeros.
double length_of(std::span<const float> vector) {
  return std::max(std::sqrt(dot(vector, vector)), 1e-12);
}

[[noreturn]] void refuse_result(const std::string& input) {
  fail(Fault::bad_input,
       "the model's result for {} is not finite; `quern verify` tells whether the weights are "
       "damaged or the device is at fault",
       input);
}

std::string document_name(size_t index) {
  return fmt::format("document {}", index + 1);
}

std::string query_or_document(size_t row, size_t first) {
  return row == 0 ? "the query" : document_name(first + row - 1);
}

}  // namespace

Appetite appetite_of(const EncoderNetwork& network, const Backend& backend,
                     const EmbedderOptions& options) {
  EncoderWorkload workload = workload_of(network, options, 0);
  workload.memory.reset();
  const int64_t most = Encoder(network.graph, backend, workload).footprint().total();
  workload.total = 1;
  return {std::min(Encoder(network.graph, backend, workload).footprint().total(), most), most};
}

Embedder::Embedder(const std::filesystem::path& path, std::unique_ptr<Backend> backend,
                   const EmbedderOptions& options)
    : Embedder(trace_encoder(open_checkpoint(path)), path, std::move(backend), options) {}

Embedder::Embedder(EncoderNetwork network, std::filesystem::path path,
                   std::unique_ptr<Backend> backend, const EmbedderOptions& options)
    : path_(std::move(path)),
      backend_(std::move(backend)),
      network_(std::move(network)),
      media_encoder_(network_.towers, *backend_, options.memory),
      encoder_(network_.graph, *backend_,
               workload_of(network_, options, media_encoder_.footprint().total())) {
  if (limit() > network_.context) {
    network_.notes.push_back(fmt::format("--context {} is beyond the model's limit of {} tokens",
                                         limit(), network_.context));
  }
}

Embedder::~Embedder() = default;

int Embedder::dimensions(std::optional<int> asked) const {
  if (network_.reranker) {
    fail(Fault::unsupported,
         "{} is a reranker, which gives scores and no vectors; use `quern rerank`", path_.string());
  }
  const int dimensions = asked.value_or(encoder_.width());
  if (dimensions < 1 || dimensions > encoder_.width()) {
    fail(Fault::usage, "cannot give {} dimensions; the model's vectors have {}", dimensions,
         encoder_.width());
  }
  return dimensions;
}

const Tokenizer& Embedder::tokenizer() const {
  if (tokenizer_read_) return *tokenizer_;
  const std::lock_guard lock(tokenizer_mutex_);
  if (tokenizer_) return *tokenizer_;
  std::unique_ptr<Tokenizer> loaded = load_tokenizer(open_text_assets(path_).vocabulary);
  if (!loaded) {
    fail(Fault::bad_input, "{} has no vocabulary; put the model's tokenizer.json beside it",
         path_.string());
  }
  if (network_.modules.lower_case && loaded->encode("A", {}) != loaded->encode("a", {})) {
    fail(Fault::unsupported,
         "{}: do_lower_case in sentence_bert_config.json needs a tokenizer that lowers case itself",
         path_.string());
  }
  tokenizer_ = std::move(loaded);
  tokenizer_read_ = true;
  return *tokenizer_;
}

std::vector<TokenId> Embedder::encode(std::string_view text) const {
  return tokenizer().encode(text, {.add_special = false, .parse_special = false});
}

TaskPrompt Embedder::prompt(const std::optional<std::string>& task,
                            const std::optional<std::string>& title) const {
  const SentenceModules& modules = network_.modules;
  TaskPrompt prompt;
  if (title) {
    prompt.text = with_title(prompt_of_task(modules.prompts, task.value_or("document")), *title);
  } else if (task || modules.default_task) {
    prompt.text = prompt_of_task(modules.prompts, task ? *task : *modules.default_task);
  }
  if (!modules.include_prompt && !prompt.text.empty()) {
    const std::vector<TokenId> alone = tokenizer().encode(prompt.text, {.parse_special = false});
    const bool closed = !alone.empty() && tokenizer().is_special(alone.back());
    prompt.unpooled = static_cast<int>(alone.size()) - (closed ? 1 : 0);
  }
  return prompt;
}

Sequence Embedder::tokenize(std::string_view text, const TaskPrompt& prompt,
                            Overflow overflow) const {
  // Joined first, since the prompt's last space belongs to the text's first word.
  const std::vector<TokenId> tokens = encode(prompt.text + std::string(text));
  return within_limit(tokenizer().frame(tokens, limit()), prompt.unpooled, overflow);
}

Sequence Embedder::sequence_of(std::vector<TokenId> tokens, Overflow overflow) const {
  const size_t count = tokens.size();
  if (std::ssize(tokens) > limit()) tokens.erase(tokens.begin() + limit() - 1, tokens.end() - 1);
  std::vector<TokenId> types(tokens.size());
  return within_limit({std::move(tokens), std::move(types), count}, 0, overflow);
}

MediaItem Embedder::read(const MediaSource& source, Medium medium) const {
  return read_media(source, medium, network_.towers,
                    {.most_tokens = limit(), .frames = kFrames, .timestamps = false});
}

Sequence Embedder::compose(std::span<const InputPart> parts, const TaskPrompt& prompt,
                           Overflow overflow, const Progress& progress) {
  std::vector<TokenId> tokens;
  std::vector<MediaItem> items;
  std::string text = prompt.text;  // since the last item
  for (const InputPart& part : parts) {
    const auto* item = std::get_if<MediaItem>(&part);
    if (item == nullptr) {
      text += std::get<std::string>(part);
      continue;
    }
    std::ranges::copy(encode(std::exchange(text, {})), std::back_inserter(tokens));
    tokens.push_back(item->placeholder());
    items.push_back(*item);
  }
  expand_placeholders(tokens, items, tokenizer());
  const std::vector<TokenId> last_text = encode(text);
  tokens.insert(tokens.end(), last_text.begin(), last_text.end());
  FramedTokens framed = tokenizer().frame(tokens, limit());
  if (framed.uncut_size > framed.ids.size() + last_text.size()) overflow = Overflow::refuse;

  Sequence sequence = within_limit(std::move(framed), prompt.unpooled, overflow);
  const auto media = std::make_shared<Placements>(find_placements(sequence.tokens, items));
  media_encoder_.encode(*media, progress);
  for (const auto& [position, excerpt] : *media) {
    sequence.supplied.push_back(
        {.first_row = position, .count = excerpt->tokens, .rows = excerpt->soft_tokens.data()});
  }
  sequence.owner = media;
  return sequence;
}

Sequence Embedder::within_limit(FramedTokens tokens, int unpooled, Overflow overflow) const {
  const int length = static_cast<int>(tokens.ids.size());
  if (length > limit() || (overflow == Overflow::refuse && tokens.uncut_size > tokens.ids.size())) {
    fail(Fault::context_overflow, "has {} tokens, but the model takes {}", tokens.uncut_size,
         limit());
  }
  if (length == 0) fail(Fault::bad_input, "there are no tokens to embed");
  for (const TokenId id : tokens.ids) {
    if (id >= 0 && id < network_.vocabulary) continue;
    fail(Fault::bad_input, "token {} is outside the model's vocabulary of {}", id,
         network_.vocabulary);
  }
  const int last = network_.reranker ? 0 : length - 1;
  Sequence sequence{.tokens = std::move(tokens.ids),
                    .results = {{.first = std::min(unpooled, last), .last = last}},
                    .truncated = std::cmp_greater(tokens.uncut_size, length)};
  if (!network_.reads_coordinates) return sequence;
  sequence.coordinates.resize(length);
  for (int row = 0; row < length; ++row) {
    sequence.coordinates[row][kPositionAxis] = row;
    sequence.coordinates[row][kSegmentAxis] = tokens.types[row] == 0 ? 0 : 1;
  }
  return sequence;
}

void Embedder::embed(std::span<const Sequence> inputs, std::span<float> vectors,
                     const VectorOptions& options) {
  const size_t kept = dimensions(options.dimensions);
  const size_t width = encoder_.width();
  if (vectors.size() != inputs.size() * kept) {
    fail(Fault::internal, "{} vectors of {} do not fill {} numbers", inputs.size(), kept,
         vectors.size());
  }
  if (kept < width) whole_vectors_.resize(inputs.size() * width);
  const std::span<float> whole = kept < width ? whole_vectors_ : vectors;
  encoder_.run(inputs, whole);
  make_vectors(whole, vectors, options);
}

void Embedder::make_vectors(std::span<const float> rows, std::span<float> vectors,
                            const VectorOptions& options) const {
  const size_t kept = dimensions(options.dimensions);
  const size_t width = encoder_.width();
  const bool normalizes = network_.modules.normalize || options.unit_length;
  for (size_t index = 0; index < rows.size() / width; ++index) {
    const std::span<const float> vector = rows.subspan(index * width, kept);
    const double length = length_of(vector);
    if (!std::isfinite(length)) {
      refuse_result(options.name_of ? options.name_of(index) : fmt::format("input {}", index + 1));
    }
    const auto factor = static_cast<float>(normalizes ? 1 / length : 1);
    std::ranges::transform(vector, &vectors[index * kept],
                           [=](float number) { return number * factor; });
  }
}

std::vector<float> Embedder::rerank(std::string_view query, std::span<const std::string> documents,
                                    Overflow overflow, size_t first) {
  const std::vector<Sequence> inputs = rerank_inputs(query, documents, overflow, first);
  std::vector<float> rows(inputs.size() * encoder_.width());
  encoder_.run(inputs, rows);
  return make_scores(rows, first);
}

std::vector<Sequence> Embedder::rerank_inputs(std::string_view query,
                                              std::span<const std::string> documents,
                                              Overflow overflow, size_t first) const {
  tokenizer();  // its errors are no input's
  if (network_.reranker) return pairs_of(query, documents, overflow, first);
  std::vector<Sequence> inputs;
  const auto add = [&](std::string_view text, const TaskPrompt& task) {
    inputs.push_back(naming(query_or_document(inputs.size(), first),
                            [&] { return tokenize(text, task, overflow); }));
  };
  add(query, prompt("query"));
  const TaskPrompt document_prompt = prompt("document");
  for (const std::string& document : documents) add(document, document_prompt);
  return inputs;
}

std::vector<Sequence> Embedder::pairs_of(std::string_view query,
                                         std::span<const std::string> documents, Overflow overflow,
                                         size_t first) const {
  const std::string prompted = prompt({}).text.append(query);
  const std::vector<TokenId> question = naming("the query", [&] { return encode(prompted); });
  std::vector<Sequence> pairs;
  for (const std::string& document : documents) {
    pairs.push_back(naming("the query with " + document_name(first + pairs.size()), [&] {
      return within_limit(tokenizer().frame(question, encode(document), limit()), 0, overflow);
    }));
  }
  return pairs;
}

std::vector<float> Embedder::make_scores(std::span<const float> rows, size_t first) const {
  if (!network_.reranker) return cosines_of(rows, first);
  std::vector<float> scores;
  for (const float score : rows) {
    if (!std::isfinite(score)) refuse_result(document_name(first + scores.size()));
    scores.push_back(network_.modules.sigmoid_scores ? 1 / (1 + std::exp(-score)) : score);
  }
  return scores;
}

std::vector<float> Embedder::cosines_of(std::span<const float> rows, size_t first) const {
  const size_t width = dimensions();
  std::vector<float> vectors(rows.size());
  const auto name_of = [&](size_t row) { return query_or_document(row, first); };
  make_vectors(rows, vectors, {.unit_length = true, .name_of = name_of});
  const auto vector = [&](size_t row) { return std::span(vectors).subspan(row * width, width); };
  std::vector<float> scores;
  for (size_t row = 1; row < rows.size() / width; ++row) {
    scores.push_back(static_cast<float>(dot(vector(0), vector(row))));
  }
  return scores;
}

}  // namespace quern
