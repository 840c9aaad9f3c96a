// quern.h for C++20: handles release themselves, and a failure throws quern::Error. `get()` gives
// the C handle, and options are the C structs, whose `size` may be left out.
#pragma once

#include <quern/quern.h>

#include <algorithm>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace quern::inline v1 {

class Error : public std::runtime_error {
 public:
  Error(quern_status status, const char* message) : std::runtime_error(message), status_(status) {}
  quern_status status() const { return status_; }

 private:
  quern_status status_;
};

inline void check(quern_status status) {
  if (status != QUERN_OK) throw Error(status, quern_last_error());
}

/// Fills in a struct's `size`, which those in a list need.
template <typename Struct>
Struct sized(Struct value) {
  value.size = sizeof(Struct);
  return value;
}

inline quern_string str(std::string_view text) {
  return {text.data(), text.size()};
}

inline std::string_view view(quern_string text) {
  return {text.data, text.length};
}

/// Copies refer to the same object.
template <typename Object, void (*kRetain)(Object*), void (*kRelease)(Object*)>
class Handle {
 public:
  /// Takes over a reference.
  explicit Handle(Object* object) : object_(object) {}
  Handle(const Handle& other) : object_(other.object_) { kRetain(object_); }
  Handle(Handle&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Handle() { kRelease(object_); }

  Object* get() const { return object_; }

 protected:
  /// Calls a C function whose last parameter receives a handle.
  template <typename... Parameters, typename... Arguments>
  explicit Handle(quern_status (*create)(Parameters...), Arguments... arguments) {
    check(create(arguments..., &object_));
  }

  template <typename Struct, typename Function, typename... Arguments>
  Struct receive(Function function, Arguments... arguments) const {
    Struct filled = sized(Struct{});
    check(function(object_, arguments..., &filled));
    return filled;
  }

 private:
  Object* object_ = nullptr;
};

class Tokenizer : public Handle<quern_tokenizer, quern_tokenizer_retain, quern_tokenizer_release> {
 public:
  using Handle::Handle;

  quern_tokenizer_info info() const {
    return receive<quern_tokenizer_info>(quern_tokenizer_describe);
  }
  std::vector<quern_token> encode(std::string_view text, uint32_t flags = 0) const {
    size_t count = text.size();  // nearly always enough
    std::vector<quern_token> tokens;
    do {
      tokens.resize(count);
      check(quern_tokenizer_encode(get(), str(text), flags, tokens.data(), tokens.size(), &count));
    } while (count > tokens.size());
    tokens.resize(count);
    return tokens;
  }
  std::string decode(std::span<const quern_token> tokens) const {
    size_t length = 0;
    check(quern_tokenizer_decode(get(), tokens.data(), tokens.size(), nullptr, 0, &length));
    std::string text(length, '\0');
    check(
        quern_tokenizer_decode(get(), tokens.data(), tokens.size(), text.data(), length, &length));
    return text;
  }
  quern_token find(const std::string& spelling) const {
    quern_token token = 0;
    check(quern_tokenizer_find(get(), spelling.c_str(), &token));
    return token;
  }
};

class Sampler : public Handle<quern_sampler, quern_sampler_retain, quern_sampler_release> {
 public:
  using Handle::Handle;
  Sampler() : Handle(quern_sampler_create) {}

  Sampler set(int32_t setting, double value) const {
    check(quern_sampler_set(get(), setting, value));
    return *this;
  }
  Sampler seed(uint64_t value) const {
    check(quern_sampler_seed(get(), value));
    return *this;
  }
};

class Job : public Handle<quern_job, quern_job_retain, quern_job_release> {
 public:
  using Handle::Handle;

  /// Nothing once the job has ended.
  std::optional<quern_event> next(int32_t milliseconds = -1) const {
    const auto event = receive<quern_event>(quern_job_next, milliseconds);
    return event.kind == QUERN_EVENT_END ? std::nullopt : std::optional(event);
  }
  void cancel() const { check(quern_job_cancel(get())); }
  /// It points into the job, which must be kept.
  quern_result result() const& { return receive<quern_result>(quern_job_result); }
  quern_result result() const&& = delete;
  std::string text() const { return std::string(view(result().text)); }
};

class Model : public Handle<quern_model, quern_model_retain, quern_model_release> {
 public:
  using Handle::Handle;
  explicit Model(const char* name, quern_model_options options = {})
      : Handle(quern_model_open, name, &(options = sized(options))) {}

  quern_model_info info() const { return receive<quern_model_info>(quern_model_describe); }
  Tokenizer tokenizer() const {
    quern_tokenizer* tokenizer = nullptr;
    check(quern_model_tokenizer(get(), &tokenizer));
    return Tokenizer(tokenizer);
  }

  Job generate(std::string_view prompt, const quern_generate_options& options = {}) const {
    return start(quern_generate, options, str(prompt));
  }
  Job chat(std::span<const quern_message> messages,
           const quern_generate_options& options = {}) const {
    return start(quern_chat, options, messages.data(), messages.size());
  }
  Job embed(std::span<const quern_input> inputs, const quern_embed_options& options = {}) const {
    return start(quern_embed, options, inputs.data(), inputs.size());
  }
  Job rerank(std::string_view query, std::span<const quern_string> documents,
             const quern_rerank_options& options = {}) const {
    return start(quern_rerank, options, str(query), documents.data(), documents.size());
  }
  Job transcribe(quern_media recording, const quern_transcribe_options& options = {}) const {
    recording = sized(recording);
    return start(quern_transcribe, options, &recording);
  }
  Job draw(std::string_view prompt, const quern_draw_options& options = {}) const {
    return start(quern_draw, options, str(prompt));
  }

 private:
  template <typename Function, typename Options, typename... Arguments>
  Job start(Function function, Options options, Arguments... arguments) const {
    options = sized(options);
    quern_job* job = nullptr;
    check(function(get(), arguments..., &options, &job));
    return Job(job);
  }
};

class Context : public Handle<quern_context, quern_context_retain, quern_context_release> {
 public:
  using Handle::Handle;
  explicit Context(const Model& model, quern_context_options options = {})
      : Handle(quern_context_create, model.get(), &(options = sized(options))) {}

  quern_context_info info() const { return receive<quern_context_info>(quern_context_describe); }
  std::span<const quern_token> tokens() const {
    const quern_context_info now = info();
    return {now.tokens, now.count};
  }

  void append(std::string_view text, uint32_t flags = 0) const {
    check(quern_context_append_text(get(), str(text), flags));
  }
  void append(std::span<const quern_token> ids) const {
    check(quern_context_append_tokens(get(), ids.data(), ids.size()));
  }
  void append(quern_media media) const {
    media = sized(media);
    check(quern_context_append_media(get(), &media));
  }

  void process() const { check(quern_context_process(get())); }
  std::span<const float> logits() const {
    const float* values = nullptr;
    size_t count = 0;
    check(quern_context_logits(get(), &values, &count));
    return {values, count};
  }

  struct Sample {
    std::vector<quern_token> tokens;
    bool stopped = false;
  };
  Sample sample(const Sampler& sampler, size_t most = 1) const {
    std::vector<quern_token> drawn(std::min(most, info().capacity));
    size_t count = 0;
    int stopped = 0;
    check(quern_context_sample(get(), sampler.get(), drawn.size(), drawn.data(), &count, &stopped));
    drawn.resize(count);
    return {std::move(drawn), stopped != 0};
  }

  void rewind(size_t count) const { check(quern_context_rewind(get(), count)); }
  void reset() const { check(quern_context_reset(get())); }
  void cancel() const { check(quern_context_cancel(get())); }
};

}  // namespace quern::inline v1
