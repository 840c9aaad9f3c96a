// What sentence-transformers puts around a network: prompts before it, and pooling after it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace quern {

/// activation(W x + b), plus x if it is residual.
struct DenseModule {
  Weight weight;
  std::optional<Weight> bias;
  std::string activation = "Identity";  // the name of a class of torch.nn
  bool residual = false;
  std::optional<Weight> residual_weight;  // takes x to the output's width, where that differs
};

struct SentenceModules {
  bool stated = false;  // otherwise the checkpoint lists no modules, and these are the defaults
  std::vector<std::string> poolings{"mean"};  // as sentence-transformers names them
  bool include_prompt = true;
  std::vector<DenseModule> dense;
  bool normalize = false;

  std::optional<int> limit;  // the most tokens in an input
  bool lower_case = false;
  std::map<std::string, std::string> prompts;  // by task
  std::optional<std::string> default_task;
  bool sigmoid_scores = true;  // otherwise a reranker gives its logits
};

/// From modules.json and the files around it, or from what a GGUF file keeps of them.
SentenceModules read_sentence_modules(const Checkpoint& checkpoint);

}  // namespace quern
