#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>

// The packet ids that have been accepted, as far back as reordering is allowed.
class ReplayWindow {
 public:
  static constexpr uint32_t kWidth = 2048;

  bool IsNewest(uint32_t id) const { return id > highest_; }

  bool Admits(uint32_t id) const { return IsNewest(id) || (id != 0 && highest_ - id < kWidth && !seen_[id % kWidth]); }

  // Only for an id that is admitted and whose packet has authenticated, or a forger could move the window.
  void Record(uint32_t id) {
    if (IsNewest(id)) {
      for (uint32_t back = std::min(id - highest_, kWidth) - 1; back > 0; back--) seen_[(id - back) % kWidth] = false;
      highest_ = id;
    }
    seen_[id % kWidth] = true;
  }

 private:
  uint32_t highest_ = 0;
  std::bitset<kWidth> seen_;
};
