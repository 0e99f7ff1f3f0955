// The packets that wait for a path. The queue stands here and not in the kernel, which sees a tunnel as one flow.
#pragma once

#include <deque>
#include <optional>
#include <unordered_map>
#include <utility>

#include "bytes.h"
#include "codel.h"
#include "policy.h"

struct QueuedPacket {
  Packet bytes;
  Time queued;
  Policy policy;
};

// FQ-CoDel (RFC 8290). Flows take turns, a flow that has just become active goes first, and CoDel keeps each short.
class FlowQueues {
 public:
  // Flows are hashed to this many queues. One more is for the probes, so that they share none with a flood.
  static constexpr size_t kHashedQueues = 1024, kReservedQueue = kHashedQueues;

  // If the queues are full, drops from the longest.
  void Push(size_t queue, QueuedPacket packet);
  // A flow's turn lasts `quantum_bytes`. Returns nothing if no packet is left after CoDel's drops.
  std::optional<QueuedPacket> Pop(size_t quantum_bytes, Time now);

  bool empty() const { return bytes_ == 0; }
  // How many packets it has dropped since the last call.
  uint64_t TakeDrops() { return std::exchange(dropped_, 0); }

 private:
  static constexpr size_t kMaxBytes = 4 * 1024 * 1024;
  static constexpr Duration kTarget = 5ms;
  // CoDel takes many seconds to hold back a flow that ignores loss. This bounds the wait of its packets.
  static constexpr Duration kMaxWait = 200ms;
  // On a slow line even a few packets take long to send, and dropping them would leave the line idle.
  static constexpr size_t kSparedPackets = 2;

  struct FlowQueue {
    std::deque<QueuedPacket> packets;
    size_t bytes = 0, turn_bytes = 0;
    CoDel codel{kTarget};
  };

  QueuedPacket TakeFirst(FlowQueue& flow);
  void DropFromLongest();

  // A flow is here while it is in one of the two lists.
  std::unordered_map<size_t, FlowQueue> flows_;
  std::deque<size_t> new_flows_, old_flows_;
  size_t bytes_ = 0;
  uint64_t dropped_ = 0;
};

// A fast lane and a bulk lane. The fast lane goes first, but leaves 70 % to the other when both are full.
class FairQueue {
 public:
  void Push(size_t queue, QueuedPacket packet) { (packet.policy.is_fast ? fast_ : bulk_).Push(queue, std::move(packet)); }
  std::optional<QueuedPacket> Pop(size_t quantum_bytes, Time now);

  bool empty() const { return fast_.empty() && bulk_.empty(); }
  uint64_t TakeDrops() { return fast_.TakeDrops() + bulk_.TakeDrops(); }

 private:
  static constexpr int64_t kMaxCreditBytes = 16 * 1024;

  FlowQueues fast_, bulk_;
  // What the fast lane may send ahead of waiting bulk.
  int64_t credit_bytes_ = kMaxCreditBytes;
};
