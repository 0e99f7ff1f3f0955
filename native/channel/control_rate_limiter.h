#pragma once

#include <unordered_set>

#include "bytes.h"

// Limits the authentic control packets that are forwarded to the daemon in one interval, and drops duplicates.
//
// An on-path attacker can record an authentic packet and replay it at any rate. A duplicate does not count against the
// limit, and the peer's address has a limit of its own, so replays from other addresses cannot crowd out the peer.
class ControlRateLimiter {
 public:
  // Returns whether to forward the packet. It must have passed ControlAuth::Verify, which also ensures its length.
  bool Allow(View packet, bool is_from_peer) {
    auto& seen = is_from_peer ? seen_from_peer_ : seen_from_others_;
    if (seen.size() >= kMaxPacketsPerInterval) return false;
    const uint64_t identity = uint64_t{Get32(&packet[kIdentity])} << 32 | Get32(&packet[kIdentity + 4]);
    return seen.insert(identity).second;
  }

  void StartInterval() {
    seen_from_peer_.clear();
    seen_from_others_.clear();
  }

 private:
  static constexpr size_t kMaxPacketsPerInterval = 500;
  // The offset of 8 bytes that differ in every packet of the peer's: the start of the HMAC under tls-auth, and the
  // replay id under tls-crypt.
  static constexpr size_t kIdentity = 9;

  std::unordered_set<uint64_t> seen_from_peer_, seen_from_others_;
};
