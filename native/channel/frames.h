// The multipath frames, which two slicegates put inside the encryption. docs/multipath-format.md specifies them.
//
// A payload is an ack, a void, a numbered packet, or an ack followed by any other payload. The first byte tells them
// from each other, from an IPv4 packet and from OpenVPN's keepalive.
#pragma once

#include <optional>

#include "clock.h"
#include "headers.h"
#include "policy.h"

// Packets are numbered from 0, over all of a gateway's paths. A frame has the low 32 bits.
using Number = uint64_t;

// From `first` up to, but not including, `end`.
struct NumberRange {
  Number first, end;
};

// What a receiver says, on the path that it is about.
struct Ack {
  static constexpr size_t kMaxMissing = 60;

  // The packet that last arrived on this path, and how long ago.
  Number last;
  Duration delay;
  // Every packet below this has arrived on some path, or is given up, except those in `missing`.
  Number known_until;
  // Ascending.
  std::vector<NumberRange> missing;
};

struct NumberedPacket {
  Number number;
  // The IPv4 packet, as it was before it was numbered.
  Bytes packet;
  // How the sender asks for the flow's replies to be sent.
  std::optional<Policy> wish;
};

namespace frame {
constexpr uint8_t kAck = 0x10, kVoid = 0x11, kNumbered = 0x80;
// In the first byte of a numbered packet.
constexpr uint8_t kWishes = 0x40, kWishesDuplicate = 0x20, kWishesUnmetered = 0x10;
constexpr size_t kAckBytes = 12, kRangeBytes = 8, kVoidBytes = 1 + kRangeBytes;
constexpr std::chrono::microseconds kDelayUnit{16};
}  // namespace frame

inline bool StartsWithFrame(View payload) {
  return payload[0] == frame::kAck || payload[0] == frame::kVoid || payload[0] >= frame::kNumbered;
}

// Puts the number in place of the fields of an IPv4 header that the receiver can work out, so the packet does not grow.
void NumberPacket(Bytes packet, Number number, const Policy& policy);
Packet EncodeVoid(NumberRange range);
Packet EncodeAck(const Ack& ack);

// The decoders return nothing for a payload that is another frame, or malformed. Each number that they return is the one
// nearest to `near` that has the frame's 32 bits.

// Restores the packet in place.
std::optional<NumberedPacket> DecodeNumbered(Bytes payload, Number near);
std::optional<NumberRange> DecodeVoid(View payload, Number near);
// Also removes the ack from the front of `payload`.
std::optional<Ack> ConsumeAck(Bytes& payload, Number near);
