#include "frames.h"

#include <algorithm>

namespace {

Number Nearest(uint32_t low_bits, Number near) {
  const int64_t distance = static_cast<int32_t>(low_bits - static_cast<uint32_t>(near));
  // Numbers are never negative.
  return distance < 0 && static_cast<Number>(-distance) > near ? low_bits : near + static_cast<Number>(distance);
}

void PutRange(uint8_t* at, NumberRange range) {
  Put32(at, static_cast<uint32_t>(range.first));
  Put32(at + 4, static_cast<uint32_t>(range.end));
}

NumberRange GetRange(const uint8_t* at, Number near) { return {Nearest(Get32(at), near), Nearest(Get32(at + 4), near)}; }

}  // namespace

void NumberPacket(Bytes packet, Number number, const Policy& policy) {
  // A wish is never returned. Two sites would keep each other to a mode that neither has in its settings any more.
  const int wish = policy.is_peers_wish ? 0
                                        : frame::kWishes | (policy.mode == Mode::kDuplicate ? frame::kWishesDuplicate : 0) |
                                              (policy.on_metered == OnMetered::kNever ? frame::kWishesUnmetered : 0);
  packet[0] = static_cast<uint8_t>(frame::kNumbered | wish | (packet[0] & 0x0f));
  Put16(&packet[ip4::kLength], number >> 16);
  Put16(&packet[ip4::kChecksum], number);
}

std::optional<NumberedPacket> DecodeNumbered(Bytes payload, Number near) {
  if (payload.size() < ip4::kMinBytes || payload[0] < frame::kNumbered) return std::nullopt;
  const size_t header_bytes = ip4::HeaderBytes(&payload[0]);
  if (header_bytes < ip4::kMinBytes || header_bytes > payload.size() || payload.size() > kMaxPacketBytes) return std::nullopt;
  const uint32_t low_bits = uint32_t{Get16(&payload[ip4::kLength])} << 16 | Get16(&payload[ip4::kChecksum]);
  NumberedPacket numbered = {Nearest(low_bits, near), payload, std::nullopt};
  if (payload[0] & frame::kWishes) {
    numbered.wish = {.mode = payload[0] & frame::kWishesDuplicate ? Mode::kDuplicate : Mode::kResend,
                     .on_metered = payload[0] & frame::kWishesUnmetered ? OnMetered::kNever : OnMetered::kWithinBudget,
                     .is_peers_wish = true};
  }
  payload[0] = 0x40 | (payload[0] & 0x0f);
  SetIpLength(&payload[0], payload.size());
  return numbered;
}

Packet EncodeVoid(NumberRange range) {
  Packet bytes(frame::kVoidBytes);
  bytes[0] = frame::kVoid;
  PutRange(&bytes[1], range);
  return bytes;
}

std::optional<NumberRange> DecodeVoid(View payload, Number near) {
  if (payload.size() != frame::kVoidBytes || payload[0] != frame::kVoid) return std::nullopt;
  const NumberRange range = GetRange(&payload[1], near);
  return range.first < range.end ? std::optional(range) : std::nullopt;
}

Packet EncodeAck(const Ack& ack) {
  Packet bytes(frame::kAckBytes + ack.missing.size() * frame::kRangeBytes);
  bytes[0] = frame::kAck;
  bytes[1] = static_cast<uint8_t>(ack.missing.size());
  Put16(&bytes[2], static_cast<size_t>(std::min<int64_t>(ack.delay / frame::kDelayUnit, 0xffff)));
  PutRange(&bytes[4], {ack.last, ack.known_until});
  for (size_t index = 0; index < ack.missing.size(); index++)
    PutRange(&bytes[frame::kAckBytes + index * frame::kRangeBytes], ack.missing[index]);
  return bytes;
}

std::optional<Ack> ConsumeAck(Bytes& payload, Number near) {
  if (payload.size() < frame::kAckBytes || payload[0] != frame::kAck || payload[1] > Ack::kMaxMissing) return std::nullopt;
  const size_t bytes = frame::kAckBytes + payload[1] * frame::kRangeBytes;
  if (payload.size() < bytes) return std::nullopt;
  Ack ack = {Nearest(Get32(&payload[4]), near), Get16(&payload[2]) * frame::kDelayUnit, Nearest(Get32(&payload[8]), near), {}};
  for (size_t at = frame::kAckBytes; at < bytes; at += frame::kRangeBytes) {
    const NumberRange range = GetRange(&payload[at], near);
    const Number least = ack.missing.empty() ? 0 : ack.missing.back().end;
    if (range.first < least || range.end <= range.first || range.end > ack.known_until) return std::nullopt;
    ack.missing.push_back(range);
  }
  payload = payload.subspan(bytes);
  return ack;
}
