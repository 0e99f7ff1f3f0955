#pragma once

#include <unordered_set>

#include "bytes.h"

// Anyone on the way can record a packet that passes the gate, and send it again and again. This bounds what the daemon
// is told in a second, so that neither repeats nor strangers can use up the peer's share.
class ControlBudget {
 public:
  // The packet has passed the gate, so an HMAC or a replay id follows its head, and the peer never sends the same one twice.
  bool Admits(View packet, bool is_from_peer) {
    auto& seen = seen_[is_from_peer];
    return seen.size() < kMostPackets && seen.insert(uint64_t{Get32(&packet[kMac])} << 32 | Get32(&packet[kMac + 4])).second;
  }

  void Renew() {
    for (auto& seen : seen_) seen.clear();
  }

 private:
  static constexpr size_t kMostPackets = 500, kMac = 9;

  std::unordered_set<uint64_t> seen_[2];
};
