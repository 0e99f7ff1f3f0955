#include "multipath.h"

namespace {

// With an ack that lists no gap, such a payload still fits the narrowest path.
constexpr size_t kMaxCarrierBytes = 400;

}  // namespace

bool Multipath::MayCarry(Slot slot, size_t bytes, OnMetered on_metered) const {
  const Path* const path = PathAt(slot);
  if (path == nullptr || !path->tunnel.has_send_key() || bytes > path->standby.mtu) return false;
  if (path->standby.is_metered && on_metered == OnMetered::kNever) return false;
  return !path->standby.is_over_budget || on_metered == OnMetered::kAlways;
}

std::optional<uint8_t> Multipath::RankOf(Slot slot, size_t bytes, OnMetered on_metered) const {
  if (!MayCarry(slot, bytes, on_metered) || paths_[slot]->standby.rank == 0) return std::nullopt;
  return paths_[slot]->standby.rank;
}

bool Multipath::HasRoom(Slot slot, bool is_fast) {
  SendQueue& queue = paths_[slot]->tunnel.send_queue();
  return queue.HasRoom() || (is_fast && queue.HasReserve());
}

void Multipath::Transmit(Slot slot, View payload) {
  Path* const path = PathAt(slot);
  if (path == nullptr) return;
  const bool may_carry = payload.size() <= kMaxCarrierBytes && !receiver_.has_gaps();
  const std::optional<Ack> ack = may_carry ? receiver_.TakeAck(slot, true, Clock::now()) : std::nullopt;
  if (!ack) return path->tunnel.Send(payload);
  Packet both = EncodeAck(*ack);
  both.insert(both.end(), payload.begin(), payload.end());
  path->tunnel.Send(both);
}

void Multipath::Receive(Slot slot, Bytes payload, Classifier& classifier, Time now) {
  Path& path = *paths_[slot];
  const auto refuse = [&](InboundKind reason) { path.tunnel.counters().refused[static_cast<size_t>(reason)]++; };
  if (const std::optional<Ack> ack = ConsumeAck(payload, sender_.next())) sender_.OnAck(slot, *ack, now);
  if (payload.empty()) return;

  if (const std::optional<NumberedPacket> numbered = DecodeNumbered(payload, receiver_.next())) {
    const bool is_allowed = path.tunnel.sources().Allows(numbered->packet);
    // A refused packet counts as arrived. Otherwise it would be sent again, and hold up others.
    const auto verdict = receiver_.Receive(slot, numbered->number, is_allowed ? numbered->packet : View(), now);
    if (verdict == MultipathReceiver::Verdict::kCopy) path.tunnel.counters().late_copies++;
    else if (!is_allowed) refuse(InboundKind::kWrongSource);
    else classifier.OnArrival(numbered->packet, numbered->wish, now);
    if (is_allowed && verdict == MultipathReceiver::Verdict::kDeliver) path.device.Write(numbered->packet);
  } else if (const std::optional<NumberRange> range = DecodeVoid(payload, receiver_.next())) {
    receiver_.ReceiveVoid(slot, *range, now);
  } else if (StartsWithFrame(payload)) {
    refuse(InboundKind::kMalformed);
  } else if (path.tunnel.sources().Allows(payload)) {
    path.device.Write(payload);
  } else {
    refuse(InboundKind::kWrongSource);
  }
  DeliverReleased(path);
}

void Multipath::DeliverReleased(Path& path) {
  while (std::optional<Packet> packet = receiver_.TakeReleased()) path.device.WriteOwned(std::move(*packet));
}

void Multipath::Run(Time now) {
  sender_.Run(now);
  receiver_.OnTimer(now);
  for (Slot slot = 0; slot < kSlots; slot++) {
    const std::optional<Ack> ack = receiver_.TakeAck(slot, false, now);
    const auto [copies, repairs] = sender_.TakeCounters(slot);
    Path* const path = PathAt(slot);
    if (path == nullptr) continue;
    if (ack) path->tunnel.Send(EncodeAck(*ack));
    if (copies > 0) path->tunnel.counters().copies += copies;
    if (repairs > 0) path->tunnel.counters().repairs += repairs;
    DeliverReleased(*path);
    path->device.Flush();
  }
  // What is left has no path to be delivered by.
  while (receiver_.TakeReleased()) continue;
}
