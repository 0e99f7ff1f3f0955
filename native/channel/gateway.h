#pragma once

#include <poll.h>

#include <list>

#include "multipath.h"
#include "wakeup_moderation.h"

// The event loop that moves one gateway's packets between its paths' TUN devices and UDP sockets. It has one thread.
// The daemon opens and closes the paths, and tells each which keys to use and where the peer is.
class Gateway {
 public:
  Gateway();

  // Returns when the daemon closes the link. A path that fails is closed, and the others go on.
  void Run();

 private:
  // The daemon's two pipes, and then each slot's socket and device.
  using PollSet = std::array<pollfd, 2 + 2 * kSlots>;

  // Waits until a descriptor is ready, a queue can move or a timer is due.
  PollSet Wait();
  void HandleCommand(Slot slot, Command command, CommandBody body);
  void HandlePathCommand(Slot slot, Command command, CommandBody body);
  void ClosePath(Slot slot, const std::string& reason);
  // Joins the path to the other paths that lead to that process of the peer.
  void SetPeerInstance(Slot slot, std::optional<uint64_t> instance);

  void ReadSocket(Slot slot, Time now);
  // Moves a bounded number of packets from the device to the path's queue.
  void ReadDevice(Slot slot, Time now);
  // Sends a bounded part of the path's queue, as far as its socket has room.
  void SendQueued(Slot slot, Time now);
  bool CanSendQueued(Slot slot, Time now);

  DaemonLink daemon_;
  PathSlots paths_;
  // The most recently joined first.
  std::list<Multipath> multipaths_;
  const uint64_t hash_seed_;
  Classifier classifier_{hash_seed_};
  std::vector<TrafficClass> added_classes_;
  WakeupModeration moderation_;
};
