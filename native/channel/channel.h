#pragma once

#include <chrono>
#include <optional>

#include "coalesce.h"
#include "control_filter.h"
#include "daemon_link.h"
#include "inbound.h"
#include "send_queue.h"
#include "tun_device.h"
#include "wakeup_moderation.h"

// The event loop that moves one path's packets between its TUN device and its UDP socket. It has one thread.
// The daemon tells it which keys to use and where the peer is.
class Channel {
 public:
  // Opens the device and the socket, or throws. With a port it is a server, and lets its client float: data goes to the
  // address that the client last sent from. With port 0 it is a client.
  Channel(const std::string& device, uint16_t port, uint32_t mark);

  // Returns when the daemon closes the link. Throws if the device is deleted, or a command is invalid.
  void Run();

 private:
  using Clock = std::chrono::steady_clock;

  void HandleCommand(Command command, View body);
  void InstallKey(View body);
  // Reads a bounded number of packets from the TUN device, and queues them for the peer.
  void ReadDevice();
  // Encrypts a payload and queues it for the peer. Drops it if there is no send key, or that has reached its limit.
  void SendData(View payload);
  // Passes a datagram from the network to the TUN device or the daemon, or counts it as dropped.
  void HandleDatagram(Bytes datagram, const Endpoints& from);
  // Passes an authentic control packet to the daemon, answers it, or counts it as a replay.
  void HandleControlPacket(View packet, const Endpoints& from);
  // Moves the peer to the source of a data packet that is authentic and the newest under its key.
  void FloatPeer(uint8_t key_id, const Endpoints& from);
  // Sends the counters, and names the keys that need replacing. Runs at most once a second, and only after traffic.
  void ReportStats();

  const bool is_server_;
  AllowedSources sources_;
  const TunDevice tun_;
  UdpSocket socket_;
  DaemonLink daemon_;
  ControlAuth control_auth_;
  ControlFilter control_filter_;

  KeySlots keys_;
  std::optional<uint8_t> send_key_id_;
  // Key ids wrap around, so each installed key also gets a generation: 1, 2, 3 and so on. Indexed by key id.
  std::array<uint64_t, std::tuple_size_v<KeySlots>> key_generations_{};
  uint64_t last_generation_ = 0;
  // The highest generation that the peer has sent with.
  uint64_t peer_generation_ = 0;

  Endpoints peer_;
  bool is_float_unreported_ = false;
  SendQueue send_queue_{socket_, peer_};
  Coalescer coalescer_;
  WakeupModeration moderation_;

  uint64_t packets_ = 0, received_bytes_ = 0, sent_bytes_ = 0;
  std::array<uint64_t, kDropReasons> dropped_{};
  bool are_stats_unreported_ = false;
  Clock::time_point stats_due_;

  // The buffer for one read of the TUN device. The extra byte shows that a packet was too long.
  struct {
    VirtioHeader header;
    std::array<uint8_t, kMaxPacketBytes + 1> packet;
  } from_device_;
};
