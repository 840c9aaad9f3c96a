#include "engine/service/turns.h"

#include <algorithm>

namespace quern::hosting {

void Turns::Seat::take() {
  std::unique_lock lock(turns_.mutex_);
  end_piece();
  if (turns_.holder_ != this) {
    used_ = std::max(used_, turns_.level_ - kSlice);
    wait(lock);
  } else if (!turns_.waiting_.empty() && used_ >= turns_.waiting_.front()->used_ + kSlice) {
    turns_.holder_ = nullptr;
    wait(lock);
  }
  turns_.level_ = std::max(turns_.level_, used_);
  piece_start_ = Clock::now();
}

void Turns::Seat::leave() {
  const std::lock_guard lock(turns_.mutex_);
  end_piece();
  if (turns_.holder_ != this) return;
  turns_.holder_ = nullptr;
  turns_.changed_.notify_all();
}

void Turns::Seat::end_piece() {
  if (piece_start_) used_ += std::min<Clock::duration>(Clock::now() - *piece_start_, kLongestPiece);
  piece_start_.reset();
}

void Turns::Seat::wait(std::unique_lock<std::mutex>& lock) {
  std::vector<const Seat*>& waiting = turns_.waiting_;
  waiting.insert(std::ranges::upper_bound(waiting, used_, {}, &Seat::used_), this);
  turns_.changed_.notify_all();
  while (waiting.front() != this || turns_.holder_ != nullptr) {
    if (waiting.front() != this) {
      turns_.changed_.wait(lock);
      continue;
    }
    const Clock::time_point overdue = *turns_.holder_->piece_start_ + kLongestPiece;
    if (Clock::now() >= overdue) break;
    turns_.changed_.wait_until(lock, overdue);
  }
  waiting.erase(waiting.begin());
  turns_.holder_ = this;
  turns_.changed_.notify_all();
}

}  // namespace quern::hosting
