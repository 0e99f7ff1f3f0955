#pragma once

#include <array>
#include <map>

#include "frames.h"
#include "slot.h"

// The receiving half of `duplicate` and `resend`: lets only the first copy of each packet through, puts TCP back in
// order, and writes the acks. It does no I/O.
//
// It remembers the numbers that are missing, and not those that have arrived. So its memory is sized in time, and holds
// at any packet rate. A number that is not missing is never delivered again.
class MultipathReceiver {
 public:
  // The longest that an ack waits. The sender's timeout allows for it.
  static constexpr Duration kMaxAckDelay = 20ms;

  enum class Verdict {
    kCopy,     // It has arrived before, or was given up.
    kDeliver,  // Deliver it now.
    kHeld,     // TCP that must wait for an earlier packet. TakeReleased will return it.
  };

  // The number after the highest so far.
  Number next() const { return next_; }
  bool has_gaps() const { return !gaps_.empty(); }

  // Takes in a packet that has arrived on a path. An empty `packet` counts as arrived, and is never held.
  Verdict Receive(Slot slot, Number number, View packet, Time now);
  // The sender will not send these packets again.
  void ReceiveVoid(Slot slot, NumberRange range, Time now);
  // Returns the next held packet that no longer has to wait. Call it after each of the above, and after OnTimer.
  std::optional<Packet> TakeReleased();

  // Returns the path's ack if it is due. With `rides_along`, it costs no datagram of its own, and so is due sooner.
  std::optional<Ack> TakeAck(Slot slot, bool rides_along, Time now);

  // When an ack is next due, or OnTimer has work.
  Time deadline() const;
  // Gives up the packets that have been missing for too long.
  void OnTimer(Time now);

 private:
  // Longer than the sender keeps a packet. It matters only if the sender's void is lost too.
  static constexpr Duration kGapLifetime = 1500ms;
  static constexpr Duration kMinAckDelay = 8ms;
  // This much is acknowledged after the shorter delay. One lost ack then does not look like silence, which would have
  // the sender duplicate a download.
  static constexpr size_t kBulkBytes = 4000;
  static constexpr size_t kMaxGaps = 8192, kMaxHeldBytes = 16 * 1024 * 1024, kMaxUnacked = 128;
  // The memory around a held packet.
  static constexpr size_t kHeldOverheadBytes = 96;

  struct Gap {
    Number end;
    Time opened;
  };

  struct Arrivals {
    Number last = 0;
    Time last_time, first_unacked_time, ack_due = kNever;
    size_t unacked = 0, unacked_bytes = 0;
  };

  // Returns whether any number in the range was missing, or beyond the highest.
  bool Fill(Slot slot, NumberRange range, Time now);

  Number next_ = 0;
  // By their first number.
  std::map<Number, Gap> gaps_;
  std::map<Number, Packet> held_;
  size_t held_bytes_ = 0;
  std::array<Arrivals, kSlots> arrivals_;
};
