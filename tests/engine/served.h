// A service on the tiny fixtures, whose devices a test can watch, hold up and break.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/service.h"

namespace quern::testing {

using namespace std::chrono_literals;

/// Long enough for anything that is not stuck.
constexpr auto kPatience = 60s;

inline const std::filesystem::path kPicturesAndSounds = "tests/fixtures/models/gemma4-media";
inline const ModelSource kChat{.name = "chat",
                               .path = "tests/fixtures/models/gemma4-e",
                               .aliases = {"talk", "gpt-*"},
                               .image_tokens = 20};
inline const ModelSource kEmbed{"embed", "tests/fixtures/encoders/bert"};
inline const ModelSource kRerank{"rerank", "tests/fixtures/encoders/reranker"};
inline const ModelSource kPaint{"paint", "tests/fixtures/pictures/z-image"};

/// Polls, and says whether it came true in time.
bool eventually(const std::function<bool()>& condition);

/// Stands before every step of one model's networks.
class Gate {
 public:
  struct Step {
    bool whole_sequences = false;  // of a tower or an encoder
    int spans = 0;
    int tokens = 0;
  };

  /// Lets so many more steps by, and stops the next.
  void hold_after(int steps);
  void open() { hold_after(-1); }
  void wait_until_holding();
  /// Those that have come to the gate.
  std::vector<Step> steps();
  void pass(const Step& step);

  std::atomic<std::chrono::milliseconds> delay{};
  std::atomic<bool> broken = false;        // every step fails
  std::atomic<bool> spoil_a_draw = false;  // the next step's first, as a NaN would

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Step> steps_;
  int allowed_ = -1;  // any number
  bool holding_ = false;
};

class Served {
 public:
  /// Waits until they are loaded. Steps take up to 64 tokens.
  explicit Served(const std::vector<ModelSource>& models, ServiceOptions options = {});
  ~Served();

  Service* operator->() { return &*service_; }
  Gate& gate(const ModelSource& model) { return gates_.at(model.name); }
  ModelStatistics statistics(const ModelSource& model) const;

 private:
  std::map<std::string, Gate> gates_;
  std::optional<Service> service_;
};

/// Starts a job, and keeps all that it tells.
template <typename Update, typename Result>
class Started {
 public:
  explicit Started(Job<Update, Result> job, std::function<void(const Update&)> on_update = {})
      : job_(std::move(job)), end_(heard_->end.get_future()) {
    job_.start({[heard = heard_, on_update = std::move(on_update)](const Update& update) {
                  heard->updates.push_back(update);
                  if (on_update) on_update(update);
                },
                [heard = heard_](Result result) { heard->end.set_value(std::move(result)); },
                [heard = heard_](const Error& error) { heard->end.set_value(error); }});
  }

  void cancel() const { job_.cancel(); }
  bool has_ended() const { return end_.wait_for(0s) == std::future_status::ready; }

  // These wait for its end.
  const Result& result() const {
    if (const auto* error = std::get_if<Error>(&end())) throw Error(*error);
    return std::get<Result>(end());
  }
  std::optional<Fault> fault() const {
    const auto* error = std::get_if<Error>(&end());
    return error ? std::optional(error->fault()) : std::nullopt;
  }
  const std::vector<Update>& updates() const {
    end();
    return heard_->updates;
  }

 private:
  using End = std::variant<Result, Error>;
  struct Heard {
    std::vector<Update> updates;
    std::promise<End> end;
  };

  const End& end() const {
    if (end_.wait_for(kPatience) != std::future_status::ready) fail(Fault::internal, "it hangs");
    return end_.get();
  }

  Job<Update, Result> job_;
  std::shared_ptr<Heard> heard_ = std::make_shared<Heard>();
  std::shared_future<End> end_;
};

template <typename Update, typename Result>
Result result_of(Job<Update, Result> job) {
  return Started(std::move(job)).result();
}

/// Writes exactly so many tokens after a text.
GenerationRequest continuing(std::string text, int tokens, uint64_t seed = 1);
/// A user's message, with a file of kPicturesAndSounds if one is named.
Chat asking(const std::string& text, const std::string& file = "");
EmbeddingRequest embedding(int inputs, const std::string& text = "a b c");
PaintingRequest painting(int steps);

}  // namespace quern::testing
