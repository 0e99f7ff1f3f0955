#pragma once

#include <cstdint>

// Whether a packet may use a second path. `kOnce` stands for both `failover` and `balance`, which routes decide.
enum class Mode : uint8_t { kOnce, kResend, kDuplicate };
enum class OnMetered : uint8_t { kNever, kWithinBudget, kAlways };

// How to send one packet.
struct Policy {
  Mode mode = Mode::kOnce;
  OnMetered on_metered = OnMetered::kWithinBudget;
  bool is_fast = false;
  // The mode comes from the peer's wish for its replies, and not from this site's settings.
  bool is_peers_wish = false;
};
