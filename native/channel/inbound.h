// The checks on every datagram from the network.
#pragma once

#include <algorithm>
#include <vector>

#include "control_auth.h"
#include "data_key.h"
#include "frames.h"

// The source addresses that the peer's packets may have inside the tunnel, like WireGuard's AllowedIPs.
struct AllowedSources {
  // In host byte order.
  struct Subnet {
    uint32_t address, mask;
  };
  // Sorted, and none overlaps another.
  std::vector<Subnet> subnets;

  // False for anything but an IPv4 packet.
  bool Allows(View packet) const {
    if (packet.size() < ip4::kMinBytes || IpVersion(&packet[0]) != 4) return false;
    const uint32_t source = Get32(&packet[ip4::kSource]);
    const auto after = std::ranges::upper_bound(subnets, source, {}, &Subnet::address);
    return after != subnets.begin() && (source & std::prev(after)->mask) == std::prev(after)->address;
  }
};

// Indexed by key id.
using KeySlots = std::array<std::unique_ptr<DataKey>, 8>;

// The reasons to drop a datagram come first, in the order of their counters in Event::kStats.
enum class InboundKind : uint8_t {
  kMalformed,    // Too short, or with an opcode that we do not speak.
  kBadTlsAuth,   // A control packet that fails tls-auth or tls-crypt.
  kUnauthentic,  // A data packet with a wrong tag, or a key id that has no key.
  kReplayed,     // A data packet that the replay window refuses.
  kWrongSource,  // An authentic data packet that does not hold IPv4 from an allowed source.
  kControl,      // An authentic control packet, for the daemon.
  kPing,         // An authentic keepalive.
  kIpPacket,     // An authentic IP packet, for the TUN device.
  kFrames,       // Authentic multipath frames. The source of a packet in them is still to be checked.
};
constexpr size_t kDropReasons = static_cast<size_t>(InboundKind::kControl);
inline bool IsDrop(InboundKind kind) { return static_cast<size_t>(kind) < kDropReasons; }

// The payload of OpenVPN's keepalive (--ping).
constexpr std::array<uint8_t, 16> kPingPayload = {0x2a, 0x18, 0x7b, 0xf3, 0x64, 0x1e, 0xb4, 0xcb,
                                                  0x07, 0xed, 0x2d, 0x0a, 0x98, 0x1f, 0xc7, 0x48};

struct Inbound {
  InboundKind kind;
  // The decrypted payload of an authentic data packet. Otherwise empty.
  Bytes payload = {};
  // It is an authentic data packet, with the highest packet id so far under its key.
  bool is_newest = false;
};

inline bool IsControlOpcode(uint8_t opcode) {
  switch (opcode) {
    case 3:  // P_CONTROL_SOFT_RESET_V1
    case 4:  // P_CONTROL_V1
    case 5:  // P_ACK_V1
    case 7:  // P_CONTROL_HARD_RESET_CLIENT_V2
    case 8:  // P_CONTROL_HARD_RESET_SERVER_V2
      return true;
    default:
      return false;
  }
}

// Authenticates a datagram from any sender, and says what it is. A data packet is decrypted in place, and if it is
// authentic its packet id is recorded in the key's replay window. Nothing else changes.
//
// This function, ControlAuth::Verify and DataKey::Open are the only code that reads unauthenticated bytes.
inline Inbound AuthenticateDatagram(Bytes datagram, const ControlAuth& control_auth, KeySlots& keys,
                                    const AllowedSources& sources) {
  if (datagram.empty()) return {InboundKind::kMalformed};
  const uint8_t opcode = OpcodeOf(datagram);
  if (IsControlOpcode(opcode)) return {control_auth.Verify(datagram) ? InboundKind::kControl : InboundKind::kBadTlsAuth};
  if (opcode != kDataOpcode) return {InboundKind::kMalformed};

  DataKey* const key = keys[KeyIdOf(datagram)].get();
  if (key == nullptr) return {InboundKind::kUnauthentic};
  const DataKey::OpenResult result = key->Open(datagram);
  if (result == DataKey::OpenResult::kMalformed) return {InboundKind::kMalformed};
  if (result == DataKey::OpenResult::kReplayed) return {InboundKind::kReplayed};
  if (result == DataKey::OpenResult::kUnauthentic) return {InboundKind::kUnauthentic};

  const Bytes payload = datagram.subspan(kDataHeaderBytes);
  const bool is_newest = result == DataKey::OpenResult::kNewest;
  if (std::ranges::equal(payload, kPingPayload)) return {InboundKind::kPing, payload, is_newest};
  if (StartsWithFrame(payload)) return {InboundKind::kFrames, payload, is_newest};
  return {sources.Allows(payload) ? InboundKind::kIpPacket : InboundKind::kWrongSource, payload, is_newest};
}
