// A real engine under a test's control: a tiny model, and a device that says what it is told to.
#pragma once

#include <condition_variable>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/text_assets.h"
#include "graph/backend.h"
#include "support/files.h"

namespace quern::testing {

constexpr int kScriptedContext = 2048;

/// A Llama with random weights and a token for each byte. Its template reasons and calls tools as
/// Qwen3's does, and insists that a system message comes first.
std::filesystem::path write_scripted_model(const TemporaryFolder& folder);

/// Stands between the engine and the CPU backend.
class ScriptedDevice {
 public:
  static constexpr int kStepTokens = 128;

  /// The device must outlive it.
  std::unique_ptr<Backend> backend();

  /// The next request's replies start with these tokens, as far as its grammar allows them.
  /// kNoToken stands for logits that are not finite.
  void say(std::vector<TokenId> script);
  /// Lets `steps` more run, and holds the one after them until `release`.
  void hold_after(int steps);
  void wait_until_held();
  void release();
  /// The next step finds no memory.
  void run_short();
  int steps() const;
  /// The tokens of the steps since `say`, up to the first draw: a prompt, less what was cached.
  std::vector<TokenId> heard() const;

 private:
  class Executor;

  /// Gives the draws that are to fail.
  std::vector<size_t> direct(Batch& batch);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<TokenId> script_;
  std::vector<TokenId> heard_;
  std::optional<int> first_position_;  // of the script's first draw
  int steps_ = 0;
  std::optional<int> hold_at_;
  bool held_ = false;
  bool short_ = false;
};

}  // namespace quern::testing
