#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>

// A sliding anti-replay window over one key's packet ids, as in IPsec (RFC 4303, section 3.4.3).
class ReplayWindow {
 public:
  static constexpr uint64_t kSize = 2048;

  bool IsNewest(uint64_t id) const { return id > highest_; }

  // True if the id is ahead of the window, or inside it and not yet recorded. Id 0 is never valid.
  bool IsFresh(uint64_t id) const { return IsNewest(id) || (id != 0 && highest_ - id < kSize && !seen_[id % kSize]); }

  // Marks a fresh id as seen. Call it only after the packet has authenticated, or a forger could move the window.
  void Record(uint64_t id) {
    if (IsNewest(id)) {
      // Clear the bits of the ids that were skipped. They still hold those of ids that are kSize lower.
      for (uint64_t back = std::min(id - highest_, kSize) - 1; back > 0; back--) seen_[(id - back) % kSize] = false;
      highest_ = id;
    }
    seen_[id % kSize] = true;
  }

 private:
  uint64_t highest_ = 0;
  std::bitset<kSize> seen_;
};
