#pragma once

#include <cmath>

#include "clock.h"

// Controlled Delay (RFC 8289): says which packets to drop, so that a queue absorbs bursts but does not stay long.
class CoDel {
 public:
  explicit CoDel(Duration target) : target_(target) {}

  // Call for each packet that leaves the queue, with how long it has waited.
  bool ShouldDrop(Duration waited, Time now) {
    if (waited < target_) {
      next_drop_ = kNever;
      return false;
    }
    if (next_drop_ == kNever) {
      next_drop_ = now + kInterval;
      // If the queue is back soon, so is nearly the rate of drops that last removed it.
      drops_ = now - last_drop_ < 16 * kInterval ? drops_ / 2 : 0;
    }
    if (now < next_drop_) return false;
    drops_++;
    last_drop_ = now;
    next_drop_ = std::max(next_drop_, now - kInterval) + std::chrono::duration_cast<Duration>(kInterval / std::sqrt(drops_));
    return true;
  }

 private:
  static constexpr Duration kInterval = 100ms;

  Duration target_;
  Time next_drop_ = kNever, last_drop_;
  uint32_t drops_ = 0;
};
