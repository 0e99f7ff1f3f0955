#pragma once

#include <optional>

#include "command_body.h"
#include "control_filter.h"
#include "daemon_link.h"
#include "inbound.h"
#include "send_queue.h"

// Totals since the path opened, in the order of Event::kStats.
struct PathCounters {
  uint64_t received_bytes = 0, sent_bytes = 0;
  // Packets that the fair queue passed on, and that it dropped.
  uint64_t queue_passed = 0, queue_drops = 0;
  // Copies and repairs that the path carried, and copies that arrived on it too late.
  uint64_t copies = 0, repairs = 0, late_copies = 0;
  std::array<uint64_t, kDropReasons> refused{};

  bool operator==(const PathCounters&) const = default;
};

// One OpenVPN tunnel's socket, keys and peer. It encrypts and decrypts payloads, and passes control packets to the daemon.
// A server lets its client float: data goes to the address that the client last sent from.
class Tunnel {
 public:
  Tunnel(Slot slot, UdpSocket socket, DaemonLink& daemon) : slot_(slot), socket_(std::move(socket)), daemon_(daemon) {}

  int fd() const { return socket_.fd(); }
  // The socket is not read before kListen or kDial, which follow the keys. A packet that came earlier would be taken
  // for one under a wrong key.
  bool is_started() const { return is_started_; }
  SendQueue& send_queue() { return send_queue_; }
  const AllowedSources& sources() const { return sources_; }
  bool has_send_key() const { return send_key_id_ && keys_[*send_key_id_]; }
  // The daemon is told of a change within a second, or of a few probes' bytes within five.
  PathCounters& counters() {
    are_stats_unreported_ = true;
    return counters_;
  }

  // Throws if the command is invalid, or cannot be carried out.
  void HandleCommand(Command command, CommandBody body);
  // Encrypts a payload and queues it for the peer. Drops it if there is no send key, or that has reached its limit.
  void Send(View payload);
  // Reads a batch from the socket, and calls `on_payload` for each IP packet and each payload of multipath frames.
  void Receive(const std::function<void(InboundKind, Bytes)>& on_payload);

  // When Report next has work.
  Time deadline() const;
  // Tells the daemon what has changed.
  void Report(Time now);

 private:
  void InstallKey(CommandBody body);
  // Passes an authentic control packet to the daemon, answers it, or counts it as a replay.
  void HandleControlPacket(View packet, const Endpoints& from);
  // Moves the peer to the source of a data packet that is authentic and the newest under its key.
  void FloatPeer(uint8_t key_id, const Endpoints& from);
  // Sends the counters, and names the keys that need replacing.
  void ReportStats();

  const Slot slot_;
  UdpSocket socket_;
  DaemonLink& daemon_;
  bool is_server_ = false, is_started_ = false;
  AllowedSources sources_;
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

  PathCounters counters_, reported_;
  bool are_stats_unreported_ = false;
  Time stats_due_;
};
