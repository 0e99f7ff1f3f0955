#pragma once

#include <chrono>
#include <thread>

// Interrupt moderation for the event loop: under a fast stream of small packets, sleeps briefly so that batches fill.
//
// Without it, the process wakes for each packet and never has two to send in one system call. The sleep starts only
// after several wake-ups in quick succession, so a single packet is never delayed.
class WakeupModeration {
 public:
  // Call when poll() has returned.
  void AfterPoll() { was_wait_short_ = Clock::now() - poll_started_ < kShortWait; }

  // Call before the next poll(), with what this iteration of the loop has handled. May sleep.
  void BeforePoll(size_t packets, size_t bytes) {
    const bool was_sleep_useless = quick_wakeups_ >= kMinQuickWakeups && packets < 2;
    const bool is_streaming = was_wait_short_ && packets > 0 && !was_sleep_useless;
    quick_wakeups_ = is_streaming ? quick_wakeups_ + 1 : 0;
    const bool is_batch_small = packets < kFullBatchPackets && bytes < kFullBatchBytes;
    if (quick_wakeups_ >= kMinQuickWakeups && is_batch_small) std::this_thread::sleep_for(kSleep);
    poll_started_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::microseconds kShortWait{50}, kSleep{100};
  static constexpr size_t kMinQuickWakeups = 8, kFullBatchPackets = 32, kFullBatchBytes = 16 * 1024;

  Clock::time_point poll_started_;
  bool was_wait_short_ = false;
  size_t quick_wakeups_ = 0;
};
