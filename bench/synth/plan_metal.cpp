#include <algorithm>
#include <cmath>
#include <numbers>

#include "checkpoint/gpt_oss_layouts.h"
#include "checkpoint/metal.h"
#include "synth/formats.h"

namespace quern::synth {
namespace {

constexpr int kLargestVocabulary = 200014;  // OpenAI's converter drops the rows beyond
constexpr int kSpecialTokens = 16;
constexpr std::string_view kPattern = R"(\s+|\S+)";

// Each token spells its own id, so the first 256 are the single bytes.
std::string token_table(int tokens) {
  std::string table;
  for (int id = 0; id < tokens; ++id) {
    std::string token = bytes_of(id);
    while (token.size() > 1 && token.back() == '\0') token.pop_back();
    table += bytes_of(static_cast<uint16_t>(token.size())) + token;
  }
  return table;
}

MetalHeader describe(const Architecture& model, size_t token_bytes) {
  const auto pair_making = [&](double turns) {
    return model.head / 2.0 * std::log(kYarnContext / (2 * std::numbers::pi * turns)) /
           std::log(model.rope_base);
  };
  const double low = pair_making(kYarnBetaFast);
  const double high = pair_making(kYarnBetaSlow);
  MetalHeader header;
  header.context = model.context;
  header.layers = model.layers;
  header.experts = model.experts;
  header.active_experts = kActiveExperts;
  header.hidden = model.hidden;
  header.expert_width = model.intermediate;
  header.swiglu_limit = kSwigluLimit;
  header.head = model.head;
  header.heads = model.heads;
  header.kv_heads = model.kv_heads;
  header.window = kWindow;
  header.rope_base = model.rope_base;
  header.inverse_factor = 1.0F / kYarnFactor;
  header.ramp_offset = static_cast<float>(-low / (high - low));
  header.ramp_slope = static_cast<float>(1 / (high - low));
  header.attention_factor = static_cast<float>(1 + 0.1 * std::log(kYarnFactor));
  header.norm_epsilon = model.epsilon;
  header.special_tokens = kSpecialTokens;
  header.text_tokens = model.vocabulary - kSpecialTokens;
  header.pattern_bytes = kPattern.size() + 1;
  header.token_bytes = token_bytes;
  return header;
}

void append_item(FilePlan& file, const Noise& noise, int64_t bytes) {
  file.align(kMetalItemAlignment);
  file.append({noise, bytes});
}

void append_dense(FilePlan& file, const Tensor& tensor, const Architecture& model) {
  const auto append = [&](int64_t elements, float scale) {
    Noise noise = noise_for(tensor, Type::bf16);
    noise.deviation *= scale;
    append_item(file, noise, 2 * elements);
  };
  if (!tensor.mentions("qkv_proj")) return append(tensor.elements(), 1);
  const int64_t head = tensor.elements() / (model.heads + 2 * model.kv_heads);
  append(head * model.heads, 0.5F);
  append(head * model.kv_heads, 0.25F);
  append(head * model.kv_heads, 1);
}

void append_one_expert(FilePlan& file, const Tensor& tensor) {
  const int64_t elements = tensor.elements() / tensor.shape.front();
  if (tensor.role != Role::experts)
    return append_item(file, noise_for(tensor, Type::bf16), 2 * elements);
  append_item(file, {.kind = Noise::Kind::codes}, elements / 2);
  append_item(file,
              {.kind = Noise::Kind::exponents,
               .deviation = tensor.deviation,
               .exponent_excess = kMetalExponentExcess},
              elements / kRun);
}

}  // namespace

std::vector<FilePlan> plan_metal(const Order& order) {
  if (order.model.family != Family::gpt_oss || order.type != "BF16" || order.parts != 1) {
    fail(Fault::usage, "the Metal format holds gpt-oss alone, with BF16 matrices, in one file");
  }
  Architecture model = order.model;
  model.vocabulary = std::min(model.vocabulary, kLargestVocabulary);
  const std::string tokens = token_table(model.vocabulary - kSpecialTokens);
  FilePlan file{order.out};
  file.append(bytes_of(describe(model, tokens.size())));
  file.append(std::string(kSpecialTokens * sizeof(Uuid), '\0'));
  file.append(std::string(kPattern) + '\0' + tokens);

  std::vector<std::vector<Tensor>> expert_sections(model.layers);
  file.align(kMetalSectionAlignment);
  for (const Tensor& tensor : list_tensors(model, {.qkv = true, .gate_up = true})) {
    if (tensor.mentions(".experts.")) {
      expert_sections[tensor.layer].push_back(tensor);
    } else {
      append_dense(file, tensor, model);
    }
  }
  for (const std::vector<Tensor>& section : expert_sections) {
    file.align(kMetalSectionAlignment);
    for (int expert = 0; expert < model.experts; ++expert) {
      for (const Tensor& tensor : section) append_one_expert(file, tensor);
    }
  }
  return {file};
}

}  // namespace quern::synth
