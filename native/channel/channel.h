#pragma once

#include <chrono>

#include "coalesce.h"
#include "control_budget.h"
#include "daemon_link.h"
#include "inbound.h"
#include "moderation.h"
#include "outbox.h"
#include "tun_device.h"

// Carries one path's packets between its TUN device and its socket. The daemon decides everything else.
class Channel {
 public:
  // With a port it is a server, and follows its client to wherever that sends from.
  Channel(const std::string& device, uint16_t port, uint32_t mark, Sources sources);

  // Returns when the daemon has gone.
  void Run();

 private:
  using Clock = std::chrono::steady_clock;

  void Obey(Order order, View body);
  void ReadDevice();
  void Send(View packet);
  void Take(Bytes datagram, const Ends& ends);
  // Each second in which something has happened.
  void Report();

  const bool follows_peer_;
  const Sources sources_;
  const TunDevice tun_;
  UdpSocket socket_;
  DaemonLink daemon_;
  ControlGate gate_;
  ControlBudget budget_;
  KeySlots keys_;
  // Keys in the order of their coming, and the latest that the peer has used.
  std::array<uint64_t, std::tuple_size_v<KeySlots>> serials_{};
  uint64_t installed_ = 0, heard_serial_ = 0;
  // No key has the id that it starts with.
  size_t sending_id_ = keys_.size();
  Ends peer_;
  Outbox outbox_{socket_, peer_};
  Coalescer coalescer_;
  Moderation moderation_;

  uint64_t packets_ = 0, received_bytes_ = 0, sent_bytes_ = 0;
  std::array<uint64_t, kRefusals> refused_{};
  bool has_news_ = false, has_moved_ = false;
  Clock::time_point report_due_;

  struct {
    VirtioHeader header;
    std::array<uint8_t, kLargestPacket + 1> packet;
  } from_device_;
};
