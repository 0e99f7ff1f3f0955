// A real multipath sender and receiver, with the frames between them left to the caller.
#pragma once

#include <netinet/in.h>

#include <cassert>
#include <functional>

#include "../../../native/channel/multipath_receiver.h"
#include "../../../native/channel/multipath_sender.h"

// An IPv4 packet whose source address is `id`.
inline Packet PacketWithId(uint32_t id, uint8_t protocol, size_t bytes) {
  Packet packet(bytes);
  packet[0] = 0x45;
  packet[ip4::kProtocol] = protocol;
  Put32(&packet[ip4::kSource], id);
  SetIpLength(packet.data(), bytes);
  return packet;
}

struct MultipathPair : MultipathSender::Paths {
  static constexpr Slot kPaths = 2;

  std::optional<uint8_t> RankOf(Slot slot, size_t bytes, OnMetered on_metered) const override {
    return MayCarry(slot, bytes, on_metered) && is_usable[slot] ? std::optional<uint8_t>(1) : std::nullopt;
  }
  bool MayCarry(Slot slot, size_t, OnMetered on_metered) const override {
    return slot < kPaths && !(is_metered[slot] && on_metered == OnMetered::kNever);
  }
  bool IsMetered(Slot slot) const override { return is_metered[slot]; }
  bool HasRoom(Slot slot, bool) override { return has_room[slot]; }
  void Transmit(Slot slot, View payload) override { to_receiver(slot, Packet(payload.begin(), payload.end())); }

  void ArriveAtReceiver(Slot slot, Packet payload) {
    if (const auto numbered = DecodeNumbered(payload, receiver.next())) {
      if (receiver.Receive(slot, numbered->number, payload, now) == MultipathReceiver::Verdict::kDeliver) deliver(payload);
    } else if (const auto range = DecodeVoid(payload, receiver.next())) {
      receiver.ReceiveVoid(slot, *range, now);
    }
    while (const auto packet = receiver.TakeReleased()) deliver(*packet);
  }

  void ArriveAtSender(Slot slot, Packet payload) {
    Bytes rest = payload;
    if (const auto ack = ConsumeAck(rest, sender.next())) sender.OnAck(slot, *ack, now);
  }

  void RunTimers() {
    sender.Run(now);
    receiver.OnTimer(now);
    while (const auto packet = receiver.TakeReleased()) deliver(*packet);
    for (Slot slot = 0; slot < kPaths; slot++)
      if (const auto ack = receiver.TakeAck(slot, false, now)) to_sender(slot, EncodeAck(*ack));
    // A deadline in the past would make the event loop spin.
    assert(sender.deadline() > now && receiver.deadline() > now);
  }

  std::function<void(Slot, Packet)> to_receiver, to_sender;
  std::function<void(const Packet&)> deliver;
  bool is_usable[kPaths] = {true, true}, has_room[kPaths] = {true, true}, is_metered[kPaths] = {};
  Time now{1h};
  MultipathSender sender{*this};
  MultipathReceiver receiver;
};
