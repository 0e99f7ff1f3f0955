#pragma once

#include <array>
#include <deque>
#include <utility>

#include "frames.h"
#include "path_delay.h"
#include "slot.h"

// The sending half of `duplicate` and `resend`: numbers packets, keeps them until they are acknowledged, and sends
// copies and repairs by a second path. It does no I/O.
//
// A path keeps its packets in order. So a packet is lost on a path if that path's ack names a later one, and it is still
// missing. If acks stop, all that is in flight on the path counts as lost.
class MultipathSender {
 public:
  // The gateway's paths, as far as they lead to the same peer.
  class Paths {
   public:
    // Whether the path may carry a copy or a repair of this size. A lower rank is better.
    virtual std::optional<uint8_t> RankOf(Slot slot, size_t bytes, OnMetered on_metered) const = 0;
    // The same for a packet that was routed to the path, which needs no rank.
    virtual bool MayCarry(Slot slot, size_t bytes, OnMetered on_metered) const = 0;
    virtual bool IsMetered(Slot slot) const = 0;
    // A socket that is full still has a little room for the fast lane.
    virtual bool HasRoom(Slot slot, bool is_fast) = 0;
    virtual void Transmit(Slot slot, View payload) = 0;

   protected:
    ~Paths() = default;
  };

  // What a path has carried beside its own packets.
  struct Counters {
    uint64_t copies = 0, repairs = 0;
  };

  explicit MultipathSender(Paths& paths) : paths_(paths) {}

  // The next packet's number.
  Number next() const { return first_kept_ + kept_.size(); }
  Counters TakeCounters(Slot slot) { return std::exchange(states_[slot].counters, {}); }

  // Whether packets that were routed to this path can be sent now. While it is silent, room on another is enough.
  bool HasRoom(Slot slot, Time now);
  // Sends a whole IPv4 packet on the path that it was routed to, and perhaps a copy on another.
  void Send(Slot slot, Packet packet, const Policy& policy, Time now);
  void OnAck(Slot slot, const Ack& ack, Time now);
  // The path has closed or moved, so what is known of it no longer holds.
  void Forget(Slot slot);

  // When Run next has work, unless a full socket holds that up.
  Time deadline() const;
  // Notices silent paths, and sends the repairs that there is room for.
  void Run(Time now);

 private:
  static constexpr Duration kLifetime = 1s;
  static constexpr size_t kMaxKeptBytes = 16 * 1024 * 1024;
  static constexpr uint8_t kMaxRepairs = 4;
  // How long a path must have had no fault before packets are no longer copied.
  static constexpr Duration kDistrust = 500ms;
  // Added to the round trip and the ack's delay, before a path counts as silent.
  static constexpr Duration kLeastSlack = 18ms;
  // How often a path that is silent or slow is tried again.
  static constexpr Duration kRetryInterval = 500ms;
  // If a second path's round trip is this much longer than the first's, a repair by the first is quicker.
  static constexpr Duration kMuchSlower = 80ms;
  // With a standing queue this long, a loss is congestion. TCP must see it, or would never slow down.
  static constexpr Duration kCongestedQueue = 4ms;
  // Each packet earns this share of a repair. A line that loses more is overloaded, even if it has no queue.
  static constexpr double kRepairShare = 0.125, kMaxRepairCredit = 64;
  // A shaper's queue is too short to stand. If it is in use, bulk may lose only a third as much.
  static constexpr Duration kShortQueue = 2ms;
  static constexpr double kQueuedLossCost = 3;
  // A call's packets are no larger. Larger datagrams outside the fast lane count as bulk, as all TCP does.
  static constexpr size_t kSmallBytes = 400;
  // Copies of TCP may cause a queue this long on their path.
  static constexpr Duration kCopyQueue = 15ms;
  static constexpr size_t kFirstCopyWindow = 128 * 1024, kLeastCopyWindow = 8 * 1024;

  struct Kept {
    // A numbered packet, or a void once it is given up. Empty once it is acknowledged.
    Packet payload;
    Time sent;
    OnMetered on_metered;
    bool is_tcp, is_bulk, is_fast;
    Slot routed_to, last_sent_on;
    // One bit for each path on which it is under way.
    uint8_t in_flight = 0;
    uint8_t repairs = 0;
    bool awaits_repair = false;
  };

  struct Transmission {
    Number number;
    size_t bytes;
    Time sent;
  };

  struct PathState {
    // Oldest first. The first `timed_out` of them already count as lost, and stay only to measure a late ack.
    std::deque<Transmission> unacked;
    size_t timed_out = 0, unacked_bytes = 0;
    PathDelay delay;
    Time last_sent, last_ack;
    // Whether its socket has been full since the last ack, and the last ack for which that was so.
    bool was_full = false;
    Time last_full;
    // Timeouts since the last ack. With any, the path is silent.
    unsigned timeouts = 0;
    // Until these times, packets are copied as if their mode were `duplicate`: all of them, or all but bulk.
    Time copies_all_until, copies_small_until;
    size_t copy_window = kFirstCopyWindow;
    Time next_window_cut;
    Counters counters;
  };

  // Returns null if the packet is acknowledged or no longer kept.
  Kept* Find(Number number);
  void Transmit(Slot slot, Number number, Kept& kept, Time now);
  // The best other path for a packet. One that is silent is the last choice.
  std::optional<Slot> OtherPath(Slot slot, size_t bytes, OnMetered on_metered, Time now) const;
  bool IsMuchSlower(Slot slot, Slot than, Time now) const;
  void SendCopy(Slot slot, Number number, Kept& kept, Time now);

  // Removes the path's transmissions up to the one that the ack names.
  void Settle(Slot slot, const Ack& ack, Time now);
  // Whether a queue beyond this host explains the path's losses.
  bool IsCongested(const PathState& state, Time now) const;
  // `bytes_before` is what was unacknowledged on the path before its latest ack.
  void AdjustCopyWindow(PathState& state, size_t bytes_before, Time now);
  // Whether a packet that is missing at the peer may yet arrive in good time.
  bool IsUnderWay(const Kept& kept, Time now) const;
  // Decides on one that will not.
  void OnLoss(Number number, Kept& kept, Time now);
  // Gives a packet up. The peer holds TCP back until it has this number, so the void may take any path.
  void MakeVoid(Number number, Kept& kept);
  // Whether the packet has no path left but one that is too narrow for it, or that its class forbids.
  bool IsBarred(const Kept& kept, std::optional<Slot> repair_path) const;
  void QueueRepair(Number number, Kept& kept);
  // Takes all that is in flight on the path as lost.
  void GiveUpInFlight(Slot slot);
  Time TimeoutOf(const PathState& state) const;
  void SendRepairs(std::deque<Number>& repairs, Time now);
  // Another path than the one that lost it, unless that one answers and the other is silent, slow, metered or full.
  std::optional<Slot> RepairPath(const Kept& kept, Time now);
  // Replaces a packet's payload, and keeps `kept_bytes_` right.
  void Replace(Kept& kept, Packet payload);
  void DropFirstKept();
  static void DropFirstUnacked(PathState& state);
  void Expire(Time now);

  Paths& paths_;
  // By number, from `first_kept_`.
  std::deque<Kept> kept_;
  Number first_kept_ = 0;
  size_t kept_bytes_ = 0;
  // Repairs of TCP wait behind the others, which may be a call's.
  std::deque<Number> repairs_, tcp_repairs_;
  // By `is_bulk`, so that a download cannot use up a call's.
  std::array<double, 2> repair_credits_ = {kMaxRepairCredit, kMaxRepairCredit};
  std::array<PathState, kSlots> states_;
};
