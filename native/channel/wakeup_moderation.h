#pragma once

#include <thread>
#include <utility>

#include "clock.h"

// Interrupt moderation for the event loop: under a fast stream of small packets, sleeps briefly so that batches fill.
//
// Without it, the process wakes for each packet and never has two to send in one system call. The sleep starts only
// after several wake-ups in quick succession, so a single packet is never delayed.
class WakeupModeration {
 public:
  // Call when poll() has returned.
  void AfterPoll() { was_wait_short_ = Clock::now() - poll_started_ < kShortWait; }

  // Call for each packet that is sent or received.
  void Count(size_t bytes) {
    packets_++;
    bytes_ += bytes;
  }

  // Call before the next poll(). May sleep, unless packets are waiting to be sent.
  void BeforePoll(bool has_backlog) {
    const size_t packets = std::exchange(packets_, 0), bytes = std::exchange(bytes_, 0);
    const bool was_sleep_useless = quick_wakeups_ >= kMinQuickWakeups && packets < 2;
    const bool is_streaming = was_wait_short_ && packets > 0 && !was_sleep_useless;
    quick_wakeups_ = is_streaming ? quick_wakeups_ + 1 : 0;
    const bool is_batch_small = packets < kFullBatchPackets && bytes < kFullBatchBytes;
    if (quick_wakeups_ >= kMinQuickWakeups && is_batch_small && !has_backlog) std::this_thread::sleep_for(kSleep);
    poll_started_ = Clock::now();
  }

 private:
  static constexpr std::chrono::microseconds kShortWait{50}, kSleep{100};
  static constexpr size_t kMinQuickWakeups = 8, kFullBatchPackets = 32, kFullBatchBytes = 16 * 1024;

  Time poll_started_;
  bool was_wait_short_ = false;
  size_t quick_wakeups_ = 0, packets_ = 0, bytes_ = 0;
};
