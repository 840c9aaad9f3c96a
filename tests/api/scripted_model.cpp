#include "api/scripted_model.h"

#include <fmt/format.h>

#include <new>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <utility>

#include "engine/doubles.h"

namespace quern::testing {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kWidth = 64;
constexpr int kBytes = 256;
const std::vector<std::string> kSpecial{"<s>", "<|im_start|>", "<|im_end|>"};
const std::vector<std::string> kTags{"<think>",      "</think>",        "<tool_call>",
                                     "</tool_call>", "<tool_response>", "</tool_response>"};
const int kTokens = kBytes + static_cast<int>(kSpecial.size() + kTags.size());

constexpr std::string_view kTemplate = R"(
{{- bos_token -}}
{%- if tools -%}
  {{- '<|im_start|>system\nCall these in <tool_call></tool_call>:\n' -}}
  {%- for tool in tools -%}{{- tool | tojson + '\n' -}}{%- endfor -%}
  {{- '<|im_end|>\n' -}}
{%- endif -%}
{%- for message in messages -%}
  {%- if message.role == 'system' and not loop.first -%}
    {{- raise_exception('a system message must come first') -}}
  {%- elif message.content == 'Break the template.' -%}
    {{- raise_exception('the template takes no such message') -}}
  {%- elif message.role == 'tool' -%}
    {{- '<|im_start|>user\n<tool_response>' + message.content + '</tool_response>' -}}
  {%- else -%}
    {{- '<|im_start|>' + message.role + '\n' -}}
    {%- if message.reasoning_content -%}
      {{- '<think>' + message.reasoning_content + '</think>' -}}
    {%- endif -%}
    {{- message.content -}}
    {%- for call in message.tool_calls or [] -%}
      {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' -}}
      {{- call.function.arguments | tojson + '}\n</tool_call>' -}}
    {%- endfor -%}
  {%- endif -%}
  {{- '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|im_start|>assistant' + (' ' + mood if mood is defined else '') -}}
  {{- (' ' + reasoning_effort if reasoning_effort is defined else '') + '\n' -}}
  {{- '<think></think>' if enable_thinking is false -}}
{%- endif -%})";

std::string random_weights(uint32_t seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, 0.2F);
  Json header;
  std::string data;
  const auto add = [&](const std::string& name, const std::vector<int>& shape) {
    const size_t start = data.size();
    for (int i = 0; i < (shape.size() == 1 ? 1 : shape[0]) * kWidth; ++i) {
      const float value = normal(random) + (shape.size() == 1 ? 1.0F : 0.0F);
      data.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
    header[name + ".weight"] = {
        {"dtype", "F32"}, {"shape", shape}, {"data_offsets", {start, data.size()}}};
  };
  add("model.embed_tokens", {kTokens, kWidth});
  add("lm_head", {kTokens, kWidth});
  add("model.norm", {kWidth});
  for (const std::string norm : {"input_layernorm", "post_attention_layernorm"}) {
    add("model.layers.0." + norm, {kWidth});
  }
  for (const char* matrix : {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate",
                             "mlp.up", "mlp.down"}) {
    add(fmt::format("model.layers.0.{}_proj", matrix), {kWidth, kWidth});
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t size = text.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text + data;
}

Json byte_vocabulary() {
  Json vocabulary;
  for (int byte = 0; byte < kBytes; ++byte) vocabulary[fmt::format("<0x{:02X}>", byte)] = byte;
  Json added = Json::array();
  for (const auto* spellings : {&kSpecial, &kTags}) {
    for (const std::string& spelling : *spellings) {
      added.push_back({{"id", kBytes + added.size()},
                       {"content", spelling},
                       {"special", spellings == &kSpecial},
                       {"normalized", false}});
    }
  }
  return {{"added_tokens", added},
          {"post_processor", Json::parse(R"({"type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}},
                       {"Sequence": {"id": "A", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [256], "tokens": ["<s>"]}}})")},
          {"decoder", {{"type", "ByteFallback"}}},
          {"model",
           {{"type", "BPE"},
            {"byte_fallback", true},
            {"vocab", vocabulary},
            {"merges", Json::array()}}}};
}

bool allows(const Batch& batch, const Draw& draw, TokenId token) {
  return draw.first_mask_word < 0 ||
         (batch.masks[draw.first_mask_word + token / 32] >> (token % 32) & 1) != 0;
}

}  // namespace

std::filesystem::path write_scripted_model(const TemporaryFolder& folder) {
  const Json config{{"model_type", "llama"},       {"vocab_size", kTokens},
                    {"hidden_size", kWidth},       {"intermediate_size", kWidth},
                    {"num_hidden_layers", 1},      {"num_attention_heads", 1},
                    {"num_key_value_heads", 1},    {"max_position_embeddings", kScriptedContext},
                    {"tie_word_embeddings", false}};
  folder.write("scripted/config.json", config.dump());
  folder.write("scripted/model.safetensors", random_weights(1));
  folder.write("scripted/tokenizer.json", byte_vocabulary().dump());
  folder.write("scripted/tokenizer_config.json",
               R"({"bos_token": "<s>", "eos_token": "<|im_end|>"})");
  return folder.write("scripted/chat_template.jinja", kTemplate).parent_path();
}

class ScriptedDevice::Executor final : public ForwardingExecutor {
 public:
  Executor(ScriptedDevice& device, std::unique_ptr<quern::Executor> inner)
      : ForwardingExecutor(std::move(inner)), device_(device) {}

  int depth() const override { return 1; }

  void submit(int plan, const Batch& batch) override {
    batch_ = batch;
    failing_ = device_.direct(batch_);
    ForwardingExecutor::submit(plan, batch_);
  }

  std::span<const int32_t> collect() override {
    const std::span<const int32_t> drawn = ForwardingExecutor::collect();
    tokens_.assign(drawn.begin(), drawn.end());
    for (const size_t draw : failing_) tokens_[draw] = kNoToken;
    return tokens_;
  }

 private:
  ScriptedDevice& device_;
  Batch batch_;
  std::vector<size_t> failing_;
  std::vector<int32_t> tokens_;
};

std::unique_ptr<Backend> ScriptedDevice::backend() {
  return disguised_backend({"cpu", kStepTokens, [this](const Program&, auto inner) {
                              return std::make_unique<Executor>(*this, std::move(inner));
                            }});
}

std::vector<size_t> ScriptedDevice::direct(Batch& batch) {
  std::unique_lock lock(mutex_);
  held_ = hold_at_ == steps_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return !held_; });
  if (std::exchange(short_, false)) throw std::bad_alloc();
  ++steps_;
  if (!first_position_) heard_.insert(heard_.end(), batch.tokens.begin(), batch.tokens.end());

  std::vector<size_t> failing;
  for (size_t index = 0; index < batch.draws.size(); ++index) {
    Draw& draw = batch.draws[index];
    if (draw.given != kNoToken) continue;  // it scores a prompt
    const int row = batch.wanted[index];
    const Span& span = batch.spans[batch.span_of(row)];
    const int position = span.position + row - span.first_row;
    if (!first_position_) first_position_ = position;
    const auto place = static_cast<size_t>(position - *first_position_);
    if (place >= script_.size()) continue;
    if (script_[place] == kNoToken) {
      failing.push_back(index);
    } else if (allows(batch, draw, script_[place])) {
      draw.given = script_[place];
    }
  }
  return failing;
}

void ScriptedDevice::say(std::vector<TokenId> script) {
  const std::scoped_lock lock(mutex_);
  script_ = std::move(script);
  first_position_.reset();
  heard_.clear();
}

void ScriptedDevice::hold_after(int steps) {
  const std::scoped_lock lock(mutex_);
  hold_at_ = steps_ + steps;
}

void ScriptedDevice::wait_until_held() {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, std::chrono::minutes(2), [&] { return held_; })) {
    throw std::runtime_error("the device never came to the step that was to be held");
  }
}

void ScriptedDevice::release() {
  const std::scoped_lock lock(mutex_);
  hold_at_.reset();
  held_ = false;
  changed_.notify_all();
}

void ScriptedDevice::run_short() {
  const std::scoped_lock lock(mutex_);
  short_ = true;
}

std::vector<TokenId> ScriptedDevice::heard() const {
  const std::scoped_lock lock(mutex_);
  return heard_;
}

int ScriptedDevice::steps() const {
  const std::scoped_lock lock(mutex_);
  return steps_;
}

}  // namespace quern::testing
