#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <vector>

namespace quern::hosting {

/// Shares one device among threads, evenly by time. Each asks before every piece of its work, and
/// the one that has had the least goes next. Time spent idle earns nothing.
class Turns {
 public:
  using Clock = std::chrono::steady_clock;

  /// How far the holder may get ahead of a thread that waits.
  static constexpr std::chrono::milliseconds kSlice{10};
  /// A piece that takes longer, as a picture's step does on a CPU, loses the device to whoever
  /// waits, and goes on alongside.
  static constexpr std::chrono::milliseconds kLongestPiece{200};

  /// One thread's.
  class Seat {
   public:
    explicit Seat(Turns& turns) : turns_(turns) {}
    ~Seat() { leave(); }
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;

    /// Ends the last piece, and waits until the next may start.
    void take();
    /// Ends the last piece, with no more to do for now.
    void leave();

   private:
    void end_piece();
    void wait(std::unique_lock<std::mutex>& lock);

    Turns& turns_;
    Clock::duration used_{};
    std::optional<Clock::time_point> piece_start_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  const Seat* holder_ = nullptr;
  std::vector<const Seat*> waiting_;  // the least served first
  Clock::duration level_{};           // what the last holder had used, and so where others join
};

}  // namespace quern::hosting
