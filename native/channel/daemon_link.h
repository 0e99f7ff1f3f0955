// The link to the daemon: commands on standard input, events on standard output, and descriptors on descriptor 3.
//
// A message is a path's slot (1 byte), a type (1), the length of its body (2) and the body. Numbers are big-endian. A
// string has its length (1) before it. Endpoints are the remote address (4), the local address (4) and the remote port
// (2). messages.ts is the daemon's end, and must use the same numbers.
#pragma once

#include <array>
#include <functional>

#include "bytes.h"
#include "descriptor.h"
#include "slot.h"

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
  kOpenPath = 12,        // The peer's tunnel address (4), and whether TSO, USO and GSO are on (1 each).
  kClosePath = 13,       // No body.
  kSetPeerInstance = 14, // The id (8) of the peer's process, or no body if the session has no multipath frames.
  kSetStandby = 15,      // The path's rank (1), its MTU (2), and whether it is metered and over its budget (1 each).
  kAddClass = 16,        // A policy (3), and six lists of ranges, each a count (2) and that many pairs (4 + 4).
  kUseClasses = 17,      // The slice's own policy (3). The classes added since the last such command replace the old.
};

enum class Event : uint8_t {
  kPathClosed = 0,     // Why, as text, or no body if the daemon asked for it. The slot is free again.
  kControlPacket = 1,  // Endpoints, and a control packet that is authentic and fresh.
  kPeerFloated = 2,    // The client's new endpoints.
  kRekeyNeeded = 3,    // A key id (1).
  kStats = 4,          // Totals (8 each), as in PathCounters.
  kNewSession = 5,     // Like kControlPacket, for the first packet in which a client echoes a cookie.
};

class DaemonLink {
 public:
  // What comes with each kOpenPath.
  struct PathDescriptors {
    Descriptor device, socket;
  };

  DaemonLink();

  // Reads once, and calls `on_command` for each complete command. Returns false when the daemon has closed the link.
  bool ReadCommands(const std::function<void(Slot, Command, View)>& on_command);
  // The daemon sends these before it writes the command. Throws if they are missing.
  PathDescriptors ReceiveDescriptors();
  // Queues an event whose body is `body` followed by `more`.
  void QueueEvent(Slot slot, Event event, View body, View more = {});
  // Writes as much of the queue as the pipe takes. Never blocks, because traffic must flow while the daemon is stalled.
  void Flush();

  bool HasQueuedEvents() const { return !outgoing_.empty(); }
  // Callers check this before they queue an event that can recur. That bounds the queue while the daemon is stalled.
  bool HasRoom() const { return outgoing_.size() < 64 * 1024; }

 private:
  static constexpr size_t kHeaderBytes = 4;

  std::array<uint8_t, kHeaderBytes + 0xffff> incoming_;
  // How much of an incomplete command is at the start of `incoming_`.
  size_t partial_bytes_ = 0;
  Packet outgoing_;
};
