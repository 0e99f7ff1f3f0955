#pragma once

#include "control_gate.h"
#include "data_key.h"
#include "headers.h"

// What the peer may send from, in this machine's order.
struct Sources {
  uint32_t subnet, mask, vpn_ip;
};

using KeySlots = std::array<std::unique_ptr<DataKey>, 8>;

// What became of a datagram. The refusals come first, in the order in which they are reported.
enum class Fate : uint8_t { kMalformed, kBadTlsAuth, kUnauthentic, kReplayed, kWrongSource, kControl, kPing, kPacket };
constexpr size_t kRefusals = static_cast<size_t>(Fate::kControl);

constexpr std::array<uint8_t, 16> kPing = {0x2a, 0x18, 0x7b, 0xf3, 0x64, 0x1e, 0xb4, 0xcb,
                                           0x07, 0xed, 0x2d, 0x0a, 0x98, 0x1f, 0xc7, 0x48};

struct Arrival {
  Fate fate;
  // Decrypted, if it has authenticated.
  Bytes packet = {};
  // It has authenticated, and nothing later has come under its key.
  bool is_newest = false;
};

// This, ControlGate::Admits and DataKey::Open are all that read a stranger's bytes.
inline Arrival Judge(Bytes datagram, const ControlGate& gate, KeySlots& keys, const Sources& sources) {
  if (datagram.empty()) return {Fate::kMalformed};
  const uint8_t opcode = OpcodeOf(datagram);
  constexpr uint32_t kControlOpcodes = 1 << 3 | 1 << 4 | 1 << 5 | 1 << 7 | 1 << 8;
  if (kControlOpcodes >> opcode & 1) return {gate.Admits(datagram) ? Fate::kControl : Fate::kBadTlsAuth};
  if (opcode != kDataOpcode) return {Fate::kMalformed};

  DataKey* const key = keys[KeyIdOf(datagram)].get();
  const DataKey::Verdict verdict = key != nullptr ? key->Open(datagram) : DataKey::Verdict::kUnauthentic;
  if (verdict == DataKey::Verdict::kMalformed) return {Fate::kMalformed};
  if (verdict == DataKey::Verdict::kReplayed) return {Fate::kReplayed};
  if (verdict == DataKey::Verdict::kUnauthentic) return {Fate::kUnauthentic};

  const Bytes packet = datagram.subspan(kDataHeaderBytes);
  const bool is_newest = verdict == DataKey::Verdict::kNewest;
  if (std::ranges::equal(packet, kPing)) return {Fate::kPing, packet, is_newest};
  if (packet.size() < ip4::kLeastBytes || IpVersion(&packet[0]) != 4) return {Fate::kWrongSource, packet, is_newest};
  const uint32_t source = Get32(&packet[ip4::kSource]);
  const bool is_theirs = source == sources.vpn_ip || (source & sources.mask) == sources.subnet;
  return {is_theirs ? Fate::kPacket : Fate::kWrongSource, packet, is_newest};
}
