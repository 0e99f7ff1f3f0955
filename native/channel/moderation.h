#pragma once

#include <chrono>
#include <thread>

// Woken for each packet of a fast stream, the process would never find two to send together. So once small turns
// follow each other closely, it rests before the next. A lone packet never waits.
class Moderation {
 public:
  void AfterWait() { is_close_ = Clock::now() - wait_began_ < kCloseGap; }

  void BeforeWait(size_t packets, size_t bytes) {
    const bool was_rest_idle = close_turns_ >= kLeastCloseTurns && packets < 2;
    close_turns_ = is_close_ && packets > 0 && !was_rest_idle ? close_turns_ + 1 : 0;
    if (close_turns_ >= kLeastCloseTurns && packets < kFullPackets && bytes < kFullBytes) std::this_thread::sleep_for(kRest);
    wait_began_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::microseconds kCloseGap{50}, kRest{100};
  static constexpr size_t kLeastCloseTurns = 8, kFullPackets = 32, kFullBytes = 16 * 1024;

  Clock::time_point wait_began_;
  bool is_close_ = false;
  size_t close_turns_ = 0;
};
