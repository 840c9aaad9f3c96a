#include "models/encoders.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "checkpoint/encoder_layouts.h"
#include "checkpoint/file_checks.h"
#include "models/encoder_families.h"
#include "models/registry.h"

namespace quern {
namespace {

template <typename T>
T look_up(const std::map<std::string, T>& table, const std::string& name, std::string_view what) {
  if (const auto found = table.find(name); found != table.end()) return found->second;
  fail(Fault::unsupported, "{} is {}; expected one of {}", what, printable(name),
       fmt::join(std::views::keys(table), ", "));
}

std::vector<Pooling> poolings_of(const SentenceModules& modules) {
  static const std::map<std::string, Pooling> kModes{{"cls", Pooling::first},
                                                     {"lasttoken", Pooling::last},
                                                     {"max", Pooling::max},
                                                     {"mean", Pooling::mean},
                                                     {"mean_sqrt_len_tokens", Pooling::root_mean},
                                                     {"weightedmean", Pooling::weighted_mean}};
  std::vector<Pooling> poolings;
  poolings.reserve(modules.poolings.size());
  for (const std::string& mode : modules.poolings) {
    poolings.push_back(look_up(kModes, mode, "the Pooling module's pooling_mode"));
  }
  return poolings;
}

Tensor dense_module(Tensor x, const DenseModule& module) {
  static const std::map<std::string, std::optional<Function>> kActivations{
      {"GELU", Function::gelu},       {"Identity", std::nullopt}, {"ReLU", Function::relu},
      {"Sigmoid", Function::sigmoid}, {"SiLU", Function::silu},   {"Tanh", Function::tanh}};
  if (module.weight.columns != x.width()) {
    fail(Fault::bad_input, "tensor {} takes {} numbers, but the module before it gives {}",
         module.weight.name, module.weight.columns, x.width());
  }
  const auto activation =
      look_up(kActivations, module.activation, "the activation after " + module.weight.name);
  Tensor y = linear(x, {module.weight, module.bias});
  if (activation) y = apply(y, *activation);
  if (!module.residual) return y;
  return y + (module.residual_weight ? linear(x, {*module.residual_weight}) : x);
}

[[noreturn]] void refuse_family(const Checkpoint& checkpoint) {
  const std::string type = printable(checkpoint.config.text("model_type"));
  if (is_decoder(checkpoint.config)) {
    fail(Fault::unsupported, "{} is a {} model, which generates text; use `quern run`",
         checkpoint.path.string(), type);
  }
  fail(Fault::unsupported,
       "{} describes a {} model; quern embeds with bert, embedding_gemma2, and gemma3_text with "
       "use_bidirectional_attention",
       checkpoint.config.source(), type);
}

}  // namespace

bool is_encoder(const Config& config) {
  return encoder_family(config) != EncoderFamily::none;
}

bool is_reranker(const Config& config) {
  return std::ranges::count(config.texts("architectures"), "BertForSequenceClassification") > 0;
}

EncoderNetwork trace_encoder(const Checkpoint& checkpoint) {
  if (!is_encoder(checkpoint.config)) refuse_family(checkpoint);
  return trace_encoder(checkpoint, read_sentence_modules(checkpoint));
}

EncoderNetwork trace_encoder(const Checkpoint& checkpoint, SentenceModules modules) {
  EncoderNetwork network{.family = checkpoint.config.text("model_type"),
                         .graph = {.whole_sequences = true},
                         .reranker = is_reranker(checkpoint.config),
                         .modules = std::move(modules)};
  switch (encoder_family(checkpoint.config)) {
    case EncoderFamily::bert: trace_bert(checkpoint, network); break;
    case EncoderFamily::embedding_gemma: trace_embedding_gemma(checkpoint, network); break;
    case EncoderFamily::embedding_gemma2: trace_embedding_gemma2(checkpoint, network); break;
    case EncoderFamily::none: refuse_family(checkpoint);
  }
  network.context = std::min(network.modules.limit.value_or(network.context), network.positions);
  if (!network.modules.stated && !network.reranker) {
    network.notes.push_back(
        fmt::format("{} lists no pooling in a modules.json, so vectors are means, not normalised",
                    checkpoint.path.string()));
  }
  return network;
}

Tensor sentence_vector(Tensor rows, const SentenceModules& modules,
                       const std::optional<Dense>& projection) {
  const std::vector<Pooling> poolings = poolings_of(modules);
  // A weighted sum of projections is the projection of the sum, which takes one row for many.
  const bool linear_pool = poolings.size() == 1 && poolings.front() != Pooling::max;
  if (projection && !linear_pool) rows = linear(rows, *projection);
  Tensor x = pool(rows, poolings);
  if (projection && linear_pool) x = linear(x, *projection);
  for (const DenseModule& module : modules.dense) x = dense_module(x, module);
  return x;
}

}  // namespace quern
