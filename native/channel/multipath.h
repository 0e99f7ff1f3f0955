#pragma once

#include "classes.h"
#include "multipath_receiver.h"
#include "multipath_sender.h"
#include "path.h"

// `duplicate` and `resend` with one process of the peer, over all paths that lead to it. Numbers start at 0 with each
// pair of processes, and go on through changes of sessions, keys and paths.
class Multipath final : private MultipathSender::Paths {
 public:
  Multipath(uint64_t peer_instance, PathSlots& paths) : peer_instance_(peer_instance), paths_(paths) {}

  uint64_t peer_instance() const { return peer_instance_; }
  MultipathSender& sender() { return sender_; }

  // Sends a payload on a path. A small one takes along an ack that is waiting there.
  void Transmit(Slot slot, View payload) override;
  // Handles a payload of frames. Packets go to the path's device, which the caller must flush.
  void Receive(Slot slot, Bytes payload, Classifier& classifier, Time now);

  Time deadline() const { return std::min(sender_.deadline(), receiver_.deadline()); }
  // Sends the repairs and acks that are due, and delivers packets that have waited for long enough.
  void Run(Time now);

 private:
  std::optional<uint8_t> RankOf(Slot slot, size_t bytes, OnMetered on_metered) const override;
  bool MayCarry(Slot slot, size_t bytes, OnMetered on_metered) const override;
  bool IsMetered(Slot slot) const override { return paths_[slot]->standby.is_metered; }
  bool HasRoom(Slot slot, bool is_fast) override;
  // Null if the slot's path has gone, or leads to another process.
  Path* PathAt(Slot slot) const { return paths_[slot] && paths_[slot]->multipath == this ? paths_[slot].get() : nullptr; }
  void DeliverReleased(Path& path);

  const uint64_t peer_instance_;
  PathSlots& paths_;
  MultipathSender sender_{*this};
  MultipathReceiver receiver_;
};
