#pragma once

#include <memory>

#include "fair_queue.h"
#include "tun_device.h"
#include "tunnel.h"

class Multipath;

// What the daemon has decided on a path as the second one of `duplicate` and `resend`.
struct Standby {
  // 1 is the best. With 0, the path carries only what is routed to it.
  uint8_t rank = 0;
  size_t mtu = 0;
  bool is_metered = false, is_over_budget = false;
};

// One of the gateway's paths.
struct Path {
  Path(Slot slot, DaemonLink& daemon, DaemonLink::PathDescriptors descriptors, uint32_t peer_address, TunOffloads offloads,
       bool has_gso)
      : peer_address(peer_address),
        device(std::move(descriptors.device), offloads),
        tunnel(slot, UdpSocket(std::move(descriptors.socket), has_gso), daemon) {}

  // The peer's tunnel address. Probes go there.
  const uint32_t peer_address;
  TunDevice device;
  FairQueue queue;
  Tunnel tunnel;
  Standby standby;
  // Null unless the path's last session agreed on multipath frames.
  Multipath* multipath = nullptr;
};

// By slot. Null where a slot is free.
using PathSlots = std::array<std::unique_ptr<Path>, kSlots>;
