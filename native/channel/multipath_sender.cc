#include "multipath_sender.h"

#include <netinet/in.h>

#include "multipath_receiver.h"

namespace {

uint8_t BitOf(Slot slot) { return static_cast<uint8_t>(1 << slot); }

bool HasArrived(const Ack& ack, Number number) {
  const auto range = std::ranges::upper_bound(ack.missing, number, {}, &NumberRange::end);
  return number < ack.known_until && (range == ack.missing.end() || number < range->first);
}

}  // namespace

bool MultipathSender::HasRoom(Slot slot, Time now) {
  if (paths_.HasRoom(slot, false)) return true;
  states_[slot].was_full = true;
  if (states_[slot].timeouts == 0) return false;
  const std::optional<Slot> other = OtherPath(slot, 0, OnMetered::kWithinBudget, now);
  return other && states_[*other].timeouts == 0 && paths_.HasRoom(*other, false);
}

void MultipathSender::Send(Slot slot, Packet packet, const Policy& policy, Time now) {
  const Number number = next();
  const bool is_tcp = packet[ip4::kProtocol] == IPPROTO_TCP;
  const bool is_bulk = is_tcp || (packet.size() > kSmallBytes && !policy.is_fast);
  NumberPacket(packet, number, policy);
  kept_bytes_ += packet.size() + sizeof(Kept);
  Kept& kept = kept_.emplace_back(Kept{std::move(packet), now, policy.on_metered, is_tcp, is_bulk, policy.is_fast, slot, slot});
  repair_credits_[is_bulk] = std::min(kMaxRepairCredit, repair_credits_[is_bulk] + kRepairShare);
  Transmit(slot, number, kept, now);

  const PathState& state = states_[slot];
  // Loss alone does not make bulk go twice. A repair serves it as well, at a small part of the cost.
  const bool is_distrusted = state.timeouts > 0 || now < state.copies_all_until || (!is_bulk && now < state.copies_small_until);
  if (policy.mode == Mode::kDuplicate || is_distrusted) SendCopy(slot, number, kept, now);
  if (kept_bytes_ > kMaxKeptBytes) Expire(now);
}

void MultipathSender::SendCopy(Slot slot, Number number, Kept& kept, Time now) {
  const std::optional<Slot> other = OtherPath(slot, kept.payload.size(), kept.on_metered, now);
  if (!other) return;
  // A copy never waits. One that is left out can still be made up for by a repair.
  PathState& second = states_[*other];
  const bool is_window_full = kept.is_tcp && states_[slot].timeouts == 0 && second.unacked_bytes >= second.copy_window;
  if (is_window_full || !paths_.HasRoom(*other, kept.is_fast)) return;
  Transmit(*other, number, kept, now);
  second.counters.copies++;
}

void MultipathSender::Transmit(Slot slot, Number number, Kept& kept, Time now) {
  PathState& state = states_[slot];
  kept.in_flight |= BitOf(slot);
  kept.last_sent_on = slot;
  state.unacked.push_back({number, kept.payload.size(), now});
  state.unacked_bytes += kept.payload.size();
  state.last_sent = now;
  paths_.Transmit(slot, kept.payload);
}

std::optional<Slot> MultipathSender::OtherPath(Slot slot, size_t bytes, OnMetered on_metered, Time now) const {
  std::optional<Slot> best;
  std::pair<bool, uint8_t> best_order;
  for (Slot other = 0; other < kSlots; other++) {
    const std::optional<uint8_t> rank = other == slot ? std::nullopt : paths_.RankOf(other, bytes, on_metered);
    if (!rank) continue;
    // A silent path is given a packet now and then. Only an ack for one can show that it works again.
    const PathState& state = states_[other];
    const std::pair order(state.timeouts > 0 && now - state.last_sent < kRetryInterval, *rank);
    if (best && order >= best_order) continue;
    best = other;
    best_order = order;
  }
  return best;
}

MultipathSender::Kept* MultipathSender::Find(Number number) {
  if (number < first_kept_ || number >= next()) return nullptr;
  Kept& kept = kept_[number - first_kept_];
  return kept.payload.empty() ? nullptr : &kept;
}

void MultipathSender::OnAck(Slot slot, const Ack& ack, Time now) {
  if (ack.known_until > next()) return;
  Settle(slot, ack, now);

  const Number arrived_until = ack.missing.empty() ? ack.known_until : ack.missing.front().first;
  while (first_kept_ < arrived_until) DropFirstKept();
  // The peer waits for packets that are no longer kept.
  if (arrived_until < first_kept_ && !ack.missing.empty()) paths_.Transmit(slot, EncodeVoid({arrived_until, first_kept_}));
  for (const NumberRange& range : ack.missing) {
    for (Number number = std::max(range.first, first_kept_); number < range.end; number++) {
      Kept* const kept = Find(number);
      if (kept && !kept->awaits_repair && !IsUnderWay(*kept, now)) OnLoss(number, *kept, now);
    }
  }
}

void MultipathSender::Settle(Slot slot, const Ack& ack, Time now) {
  PathState& state = states_[slot];
  const auto last = std::ranges::find(state.unacked, ack.last, &Transmission::number);
  if (last == state.unacked.end()) return;
  if (state.timeouts > 0) state.copies_all_until = now + kDistrust;
  state.timeouts = 0;
  state.last_ack = now;
  if (std::exchange(state.was_full, false)) state.last_full = now;
  if (const Duration round_trip = now - last->sent - ack.delay; round_trip > Duration::zero()) state.delay.Record(round_trip, now);
  const size_t bytes_before = state.unacked_bytes;
  for (auto count = last - state.unacked.begin() + 1; count > 0; count--) {
    const Number number = state.unacked.front().number;
    const bool was_in_flight = state.timed_out == 0;
    DropFirstUnacked(state);
    Kept* const kept = Find(number);
    if (kept == nullptr) continue;
    if (was_in_flight) kept->in_flight &= static_cast<uint8_t>(~BitOf(slot));
    if (HasArrived(ack, number)) Replace(*kept, {});
    else if (number < ack.known_until && !IsCongested(state, now)) state.copies_small_until = now + kDistrust;
  }
  AdjustCopyWindow(state, bytes_before, now);
}

bool MultipathSender::IsCongested(const PathState& state, Time now) const {
  // If the socket has been full, the narrowest place is this host's, and the fair queue's CoDel tells TCP.
  return state.delay.standing() > kCongestedQueue && now - state.last_full > kDistrust;
}

void MultipathSender::AdjustCopyWindow(PathState& state, size_t bytes_before, Time now) {
  if (state.delay.standing() > kCopyQueue && now >= state.next_window_cut) {
    state.copy_window = std::max(kLeastCopyWindow, std::min(state.copy_window, bytes_before) * 7 / 10);
    state.next_window_cut = now + state.delay.smoothed();
  } else if (state.delay.queued() < kCopyQueue && 2 * bytes_before >= state.copy_window) {
    state.copy_window += (bytes_before - state.unacked_bytes) / 2;
  }
}

void MultipathSender::OnLoss(Number number, Kept& kept, Time now) {
  if (kept.repairs == 0) kept.last_sent_on = kept.routed_to;
  const PathState& state = states_[kept.routed_to];
  // A loss is charged whether or not it is repaired. So a line that keeps losing too much gets no repairs at all.
  double& credit = repair_credits_[kept.is_bulk];
  credit = std::max(-kMaxRepairCredit, credit - (kept.is_bulk && state.delay.queued() > kShortQueue ? kQueuedLossCost : 1));
  if (credit < 0 || kept.repairs >= kMaxRepairs || (kept.is_tcp && IsCongested(state, now))) MakeVoid(number, kept);
  QueueRepair(number, kept);
}

void MultipathSender::MakeVoid(Number number, Kept& kept) {
  Replace(kept, EncodeVoid({number, number + 1}));
  kept.is_tcp = false;
  kept.on_metered = OnMetered::kAlways;
}

bool MultipathSender::IsBarred(const Kept& kept, std::optional<Slot> repair_path) const {
  if (repair_path && states_[*repair_path].timeouts < 2) return false;
  for (Slot slot = 0; slot < kSlots; slot++) {
    const bool is_working = states_[slot].timeouts == 0 && paths_.RankOf(slot, frame::kVoidBytes, OnMetered::kAlways);
    if (is_working && !paths_.RankOf(slot, kept.payload.size(), kept.on_metered)) return true;
  }
  return false;
}

void MultipathSender::QueueRepair(Number number, Kept& kept) {
  kept.awaits_repair = true;
  (kept.is_tcp ? tcp_repairs_ : repairs_).push_back(number);
}

void MultipathSender::GiveUpInFlight(Slot slot) {
  PathState& state = states_[slot];
  for (; state.timed_out < state.unacked.size(); state.timed_out++) {
    const Number number = state.unacked[state.timed_out].number;
    Kept* const kept = Find(number);
    if (kept == nullptr) continue;
    kept->in_flight &= static_cast<uint8_t>(~BitOf(slot));
    if (kept->in_flight != 0 || kept->awaits_repair || kept->repairs >= kMaxRepairs) continue;
    kept->last_sent_on = slot;
    QueueRepair(number, *kept);
  }
}

void MultipathSender::Forget(Slot slot) {
  GiveUpInFlight(slot);
  const Counters counters = states_[slot].counters;
  states_[slot] = {};
  states_[slot].counters = counters;
}

Time MultipathSender::TimeoutOf(const PathState& state) const {
  if (state.timed_out == state.unacked.size()) return kNever;
  const Time ack_expected = std::max(state.unacked[state.timed_out].sent + state.delay.smoothed(), state.last_ack);
  const Duration patience = MultipathReceiver::kMaxAckDelay + std::max(kLeastSlack, 4 * state.delay.variation());
  // The wait grows with each timeout, so that a gateway whose paths have all stalled does not fill them with repairs.
  return ack_expected + patience * (1 + std::min(state.timeouts, 3u));
}

Time MultipathSender::deadline() const {
  Time deadline = kept_.empty() ? kNever : kept_.front().sent + kLifetime;
  for (const PathState& state : states_) deadline = std::min(deadline, TimeoutOf(state));
  return deadline;
}

void MultipathSender::Run(Time now) {
  for (Slot slot = 0; slot < kSlots; slot++) {
    if (now < TimeoutOf(states_[slot])) continue;
    states_[slot].timeouts++;
    GiveUpInFlight(slot);
  }
  Expire(now);
  SendRepairs(repairs_, now);
  SendRepairs(tcp_repairs_, now);
}

void MultipathSender::SendRepairs(std::deque<Number>& repairs, Time now) {
  for (; !repairs.empty(); repairs.pop_front()) {
    Kept* const kept = Find(repairs.front());
    if (kept == nullptr) continue;
    if (IsBarred(*kept, RepairPath(*kept, now))) MakeVoid(repairs.front(), *kept);
    const std::optional<Slot> slot = RepairPath(*kept, now);
    if (slot && !paths_.HasRoom(*slot, kept->is_fast)) return;
    kept->awaits_repair = false;
    kept->repairs = std::min<uint8_t>(kept->repairs + 1, kMaxRepairs);
    if (!slot) continue;
    Transmit(*slot, repairs.front(), *kept, now);
    states_[*slot].counters.repairs++;
  }
}

std::optional<Slot> MultipathSender::RepairPath(const Kept& kept, Time now) {
  const Slot failed = kept.last_sent_on;
  const size_t bytes = kept.payload.size();
  const std::optional<Slot> other = OtherPath(failed, bytes, kept.on_metered, now);
  const bool may_repeat = failed == kept.routed_to ? paths_.MayCarry(failed, bytes, kept.on_metered)
                                                   : paths_.RankOf(failed, bytes, kept.on_metered).has_value();
  if (!may_repeat) return other;
  if (!other) return failed;
  if (states_[failed].timeouts > 0) return other;
  // A void needs the second path only to pass a long queue.
  if (kept.payload[0] == frame::kVoid && states_[failed].delay.queued() < kCopyQueue) return failed;
  const bool is_other_worse = states_[*other].timeouts > 0 || IsMuchSlower(*other, failed, now) ||
                              (paths_.IsMetered(*other) && !paths_.IsMetered(failed)) || !paths_.HasRoom(*other, kept.is_fast);
  return is_other_worse ? failed : other;
}

bool MultipathSender::IsMuchSlower(Slot slot, Slot than, Time now) const {
  const PathDelay& delay = states_[slot].delay;
  // An old measurement is not believed, or a path that was slow once would never be tried again.
  return now - states_[slot].last_ack < kRetryInterval && delay.smoothed() > states_[than].delay.smoothed() + kMuchSlower;
}

bool MultipathSender::IsUnderWay(const Kept& kept, Time now) const {
  if (kept.in_flight & BitOf(kept.routed_to)) return true;
  if ((kept.in_flight & BitOf(kept.last_sent_on)) == 0) return false;
  // A repair is always waited for. A first copy is not, if it is on a path that is silent or slow.
  const Slot slot = kept.last_sent_on;
  return kept.repairs > 0 || (states_[slot].timeouts == 0 && !IsMuchSlower(slot, kept.routed_to, now));
}

void MultipathSender::Replace(Kept& kept, Packet payload) {
  kept_bytes_ = kept_bytes_ - kept.payload.size() + payload.size();
  kept.payload = std::move(payload);
}

void MultipathSender::DropFirstKept() {
  kept_bytes_ -= kept_.front().payload.size() + sizeof(Kept);
  kept_.pop_front();
  first_kept_++;
}

void MultipathSender::DropFirstUnacked(PathState& state) {
  state.unacked_bytes -= state.unacked.front().bytes;
  state.unacked.pop_front();
  if (state.timed_out > 0) state.timed_out--;
}

void MultipathSender::Expire(Time now) {
  while (!kept_.empty() && (kept_bytes_ > kMaxKeptBytes || now >= kept_.front().sent + kLifetime)) DropFirstKept();
  for (PathState& state : states_)
    while (!state.unacked.empty() && now >= state.unacked.front().sent + 2 * kLifetime) DropFirstUnacked(state);
}
