// A context is only its tokens. What the model has computed of them is in the cache that all its
// requests share, where the next request finds it by its prefix.
#include <future>
#include <limits>
#include <mutex>
#include <utility>

#include "capi/media.h"
#include "capi/model.h"
#include "capi/sampler.h"

using namespace quern;
using namespace quern::capi;

struct quern_context : Counted {
 public:
  quern_context(quern_model& model, const quern_context_options& options)
      : model_(share(model)),
        opening_(model.service->passage({}, "", {})),  // refuses a model that does not generate
        capacity_(read_count(options.capacity, "capacity", model.status.context)
                      .value_or(model.status.context)),
        step_tokens_(
            read_count(options.step_tokens, "step_tokens", std::numeric_limits<int>::max())) {}

  /// Runs `action` as the context's only user.
  template <typename Action>
  void alone(const Action& action) {
    const std::unique_lock lock(use_, std::try_to_lock);
    if (!lock) throw StateError("another thread is using the context: give each its own");
    action(*this);
  }

  quern_context_info describe() const {
    return {.tokens = passage_.tokens.data(),
            .count = count(),
            .capacity = capacity_,
            .reused = reused_};
  }

  void append_text(const std::string& text, bool parse_special) {
    std::vector<TokenId> tokens = model_->service->tokenizer({}).encode(
        text, {.add_special = false, .parse_special = parse_special});
    const auto start = std::span(opening_.tokens).first(opening_.added_tokens);
    if (count() == 0 && std::ranges::mismatch(start, tokens).in1 != start.end()) {
      tokens.insert(tokens.begin(), start.begin(), start.end());
    }
    append_tokens(tokens);
  }

  void append_media(const ChatMedia& media) {
    const Passage more = model_->service->passage({}, "", {&media, 1});
    const int skipped = count() == 0 ? 0 : more.added_tokens;
    const int shift = static_cast<int>(count()) - skipped;
    append_tokens(std::span(more.tokens).subspan(skipped));
    for (const Placement& placed : more.media) {
      passage_.media.push_back({placed.position + shift, placed.excerpt});
    }
  }

  void append_tokens(std::span<const TokenId> tokens) {
    if (tokens.empty()) return;
    if (tokens.size() > capacity_ - count()) {
      fail(Fault::context_overflow,
           "{} more tokens do not fit a context that has {} of {}: rewind it", tokens.size(),
           count(), capacity_);
    }
    for (const TokenId token : tokens) check_token(token, model_->status.vocabulary);
    // By way of a copy, since they may be the context's own.
    std::ranges::copy(std::vector(tokens.begin(), tokens.end()),
                      std::back_inserter(passage_.tokens));
    passage_.drawn_tokens = 0;
    logits_.clear();
  }

  void rewind(size_t kept) {
    if (kept > count()) fail(Fault::usage, "cannot keep {} tokens of {}", kept, count());
    if (kept == count()) return;
    const int end = static_cast<int>(kept);
    if (const Placement* cut = placement_at(passage_.media, end); cut && cut->position < end) {
      fail(Fault::usage, "token {} lies inside {}: keep at most {}, or at least {}", end,
           cut->excerpt->name, cut->position, cut->end());
    }
    std::erase_if(passage_.media, [&](const Placement& placed) { return placed.position >= end; });
    passage_.drawn_tokens = std::max(passage_.drawn_tokens - static_cast<int>(count() - kept), 0);
    passage_.tokens.resize(kept);
    logits_.clear();
  }

  void process() {
    if (logits_.empty()) logits_ = run({.only_logits = true}).logits;
  }

  std::span<const float> logits() const {
    if (logits_.empty())
      throw StateError("the context's last token is not processed: process it first");
    return logits_;
  }

  Reply sample(const SamplingChoices& sampling, size_t most) {
    if (most == 0) fail(Fault::usage, "most is 0: expected 1 or more");
    if (count() == capacity_) {
      fail(Fault::context_overflow, "the context is full at {} tokens: rewind it", capacity_);
    }
    const int limit = static_cast<int>(std::min(most, capacity_ - count()));
    Reply reply = std::move(run({.max_tokens = limit, .sampling = sampling}).choices.front());
    const int drawn_before = passage_.drawn_tokens;
    append_tokens(reply.tokens);
    passage_.drawn_tokens = drawn_before + static_cast<int>(reply.tokens.size());
    return reply;
  }

  void cancel() {
    const std::scoped_lock lock(job_mutex_);
    if (job_) job_->cancel();
  }

 private:
  size_t count() const { return passage_.tokens.size(); }

  Generation run(GenerationRequest request) {
    if (count() == 0) throw StateError("the context is empty: append something first");
    request.prompts = {passage_};
    request.step_tokens = step_tokens_;
    const GenerationJob job = model_->service->generate(request);
    // The listener owns it, since its thread may still be returning when the wait here ends.
    const auto promise = std::make_shared<std::promise<std::variant<Generation, Error>>>();
    auto future = promise->get_future();
    set_job(job);
    job.start({.on_done = [promise](Generation made) { promise->set_value(std::move(made)); },
               .on_error = [promise](const Error& error) { promise->set_value(error); }});
    auto outcome = future.get();
    set_job(std::nullopt);
    if (const Error* error = std::get_if<Error>(&outcome)) throw Error(*error);
    reused_ = std::get<Generation>(outcome).usage.cached_tokens;
    return std::get<Generation>(std::move(outcome));
  }

  void set_job(std::optional<GenerationJob> job) {
    const std::scoped_lock lock(job_mutex_);
    job_ = std::move(job);
  }

  std::shared_ptr<quern_model> model_;
  Passage opening_;  // of an empty text
  size_t capacity_;
  std::optional<int> step_tokens_;

  std::mutex use_;
  Passage passage_;
  std::vector<float> logits_;  // empty unless they follow the last token
  size_t reused_ = 0;

  std::mutex job_mutex_;
  std::optional<GenerationJob> job_;
};

namespace {

template <typename Action>
quern_status with(quern_context* context, const Action& action) {
  return guarded([&] { required(context, "context").alone(action); });
}

}  // namespace

void quern_context_retain(quern_context* context) {
  retain(context);
}

void quern_context_release(quern_context* context) {
  release(context);
}

quern_status quern_context_create(quern_model* model, const quern_context_options* options,
                                  quern_context** context) {
  return guarded([&] {
    quern_context*& made = required(context, "context");
    made = new quern_context(required(model, "model"), read_struct(options, "options"));
  });
}

quern_status quern_context_describe(quern_context* context, quern_context_info* info) {
  return with(context, [&](auto& own) { write_struct(own.describe(), info, "info"); });
}

quern_status quern_context_append_text(quern_context* context, quern_string text, uint32_t flags) {
  return with(context, [&](auto& own) {
    check_flags(flags, QUERN_PARSE_SPECIAL);
    own.append_text(read_text(text, "text"), flags != 0);
  });
}

quern_status quern_context_append_tokens(quern_context* context, const quern_token* tokens,
                                         size_t count) {
  return with(context, [&](auto& own) { own.append_tokens(elements(tokens, count, "tokens")); });
}

quern_status quern_context_append_media(quern_context* context, const quern_media* media) {
  return with(context, [&](auto& own) {
    own.append_media(read_media(read_struct(&required(media, "media"), "media"), "the media"));
  });
}

quern_status quern_context_process(quern_context* context) {
  return with(context, [](auto& own) { own.process(); });
}

quern_status quern_context_logits(quern_context* context, const float** logits, size_t* count) {
  return with(context, [&](auto& own) {
    const std::span<const float> values = own.logits();
    std::tie(required(logits, "logits"), required(count, "count")) =
        std::pair(values.data(), values.size());
  });
}

quern_status quern_context_sample(quern_context* context, const quern_sampler* sampler, size_t most,
                                  quern_token* tokens, size_t* count, int* stopped) {
  return with(context, [&](auto& own) {
    const std::span room = elements(tokens, most, "tokens");
    size_t& drawn = required(count, "count");
    const Reply reply = own.sample(choices_of(sampler), most);
    std::ranges::copy(reply.tokens, room.begin());
    drawn = reply.tokens.size();
    if (stopped != nullptr) *stopped = reply.finish == Finish::stop ? 1 : 0;
  });
}

quern_status quern_context_rewind(quern_context* context, size_t count) {
  return with(context, [&](auto& own) { own.rewind(count); });
}

quern_status quern_context_reset(quern_context* context) {
  return quern_context_rewind(context, 0);
}

quern_status quern_context_cancel(quern_context* context) {
  return guarded([&] { required(context, "context").cancel(); });
}
