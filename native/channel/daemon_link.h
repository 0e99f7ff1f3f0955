// The link to the daemon: commands on standard input, and events on standard output.
//
// A message is a type (1 byte), the length of its body (2) and the body. Numbers are big-endian. A string has its
// length (1) before it. Endpoints are the remote address (4), the local address (4) and the remote port (2).
// messages.ts is the daemon's end, and must use the same numbers.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "bytes.h"

enum class Command : uint8_t {
  kSetTlsAuthKey = 0,    // The digest's name, and the peer's HMAC key.
  kSendControl = 1,      // Endpoints, and a control packet.
  kSetPeer = 2,          // Endpoints, to which data packets go, and our id (8) of the session that carries them.
  kInstallKey = 3,       // The cipher's name, the key id (1), the peer id (3) and the key material.
  kSetSendKey = 4,       // A key id (1).
  kDeleteKey = 5,        // A key id (1).
  kSendPing = 6,         // No body.
  kSetMaxGsoBytes = 7,   // A size (2).
  kDial = 8,             // Our id (8) of a client's new session.
  kSetTlsCryptKeys = 9,  // The peer's cipher key and HMAC key, or no body to clear them.
  kSetSources = 10,      // For each allowed subnet its address (4) and netmask (4), sorted, with no overlap.
  kListen = 11,          // The secret for cookies (32), the replay id of answers (8), and our HMAC key.
};

enum class Event : uint8_t {
  kReady = 0,          // Whether TSO, USO, GSO and GRO are on (1 each).
  kControlPacket = 1,  // Endpoints, and a control packet that is authentic and fresh.
  kPeerFloated = 2,    // The client's new endpoints.
  kRekeyNeeded = 3,    // A key id (1).
  kStats = 4,          // Totals (8 each): bytes received, bytes sent, and packets dropped for each reason.
  kNewSession = 5,     // Like kControlPacket, for the first packet in which a client echoes a cookie.
};

class DaemonLink {
 public:
  DaemonLink();

  // Reads once, and calls `on_command` for each complete command. Returns false when the daemon has closed the link.
  bool ReadCommands(const std::function<void(Command, View)>& on_command);
  // Queues an event whose body is `body` followed by `more`.
  void QueueEvent(Event event, View body, View more = {});
  // Writes as much of the queue as the pipe takes. Never blocks, because traffic must flow while the daemon is stalled.
  void Flush();

  bool HasQueuedEvents() const { return !outgoing_.empty(); }
  // Callers check this before they queue an event that can recur. That bounds the queue while the daemon is stalled.
  bool HasRoom() const { return outgoing_.size() < 64 * 1024; }

 private:
  std::array<uint8_t, 16384> incoming_;
  // How much of an incomplete command is at the start of `incoming_`.
  size_t partial_bytes_ = 0;
  std::vector<uint8_t> outgoing_;
};
