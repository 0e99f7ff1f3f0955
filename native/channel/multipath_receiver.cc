#include "multipath_receiver.h"

#include <netinet/in.h>

#include <algorithm>

MultipathReceiver::Verdict MultipathReceiver::Receive(Slot slot, Number number, View packet, Time now) {
  const bool is_new = Fill(slot, {number, number + 1}, now);
  Arrivals& arrivals = arrivals_[slot];
  arrivals.unacked_bytes += packet.size();
  if (arrivals.unacked_bytes >= kBulkBytes) arrivals.ack_due = std::min(arrivals.ack_due, arrivals.first_unacked_time + kMinAckDelay);
  if (!is_new) return Verdict::kCopy;
  // TCP takes a packet that comes early for a sign of loss. Other traffic, such as a call, would rather have it at once.
  const bool is_tcp = !packet.empty() && packet[ip4::kProtocol] == IPPROTO_TCP;
  const bool follows_gap = !gaps_.empty() && gaps_.begin()->first < number;
  const bool follows_held = !held_.empty() && held_.begin()->first < number;
  if (!is_tcp || (!follows_gap && !follows_held)) return Verdict::kDeliver;
  held_.emplace(number, Packet(packet.begin(), packet.end()));
  held_bytes_ += packet.size() + kHeldOverheadBytes;
  return Verdict::kHeld;
}

void MultipathReceiver::ReceiveVoid(Slot slot, NumberRange range, Time now) { Fill(slot, range, now); }

bool MultipathReceiver::Fill(Slot slot, NumberRange range, Time now) {
  Arrivals& arrivals = arrivals_[slot];
  if (arrivals.unacked == 0) {
    arrivals.first_unacked_time = now;
    arrivals.ack_due = now + kMaxAckDelay;
  }
  arrivals.unacked++;
  arrivals.last = range.first;
  arrivals.last_time = now;
  if (range.first > next_ || arrivals.unacked >= kMaxUnacked) arrivals.ack_due = now;

  bool is_new = range.end > next_;
  if (range.first > next_) gaps_.emplace_hint(gaps_.end(), next_, Gap{range.first, now});
  next_ = std::max(next_, range.end);
  // Takes the range out of each gap that it overlaps, from the last one down.
  for (auto after = gaps_.lower_bound(range.end); after != gaps_.begin() && std::prev(after)->second.end > range.first;) {
    const auto [first, gap] = *std::prev(after);
    after = gaps_.erase(std::prev(after));
    if (gap.end > range.end) after = gaps_.emplace_hint(after, range.end, gap);
    if (first < range.first) after = gaps_.emplace_hint(after, first, Gap{range.first, gap.opened});
    is_new = true;
  }
  if (gaps_.size() > kMaxGaps) gaps_.erase(gaps_.begin());
  return is_new;
}

std::optional<Packet> MultipathReceiver::TakeReleased() {
  if (held_.empty()) return std::nullopt;
  const auto first = held_.begin();
  const bool must_wait = !gaps_.empty() && gaps_.begin()->first < first->first;
  if (must_wait && held_bytes_ <= kMaxHeldBytes) return std::nullopt;
  Packet packet = std::move(first->second);
  held_.erase(first);
  held_bytes_ -= packet.size() + kHeldOverheadBytes;
  return packet;
}

std::optional<Ack> MultipathReceiver::TakeAck(Slot slot, bool rides_along, Time now) {
  Arrivals& arrivals = arrivals_[slot];
  if (arrivals.unacked == 0) return std::nullopt;
  if (now < arrivals.ack_due && !(rides_along && now - arrivals.first_unacked_time >= kMinAckDelay)) return std::nullopt;
  arrivals.unacked = arrivals.unacked_bytes = 0;
  arrivals.ack_due = kNever;
  Ack ack = {arrivals.last, now - arrivals.last_time, next_, {}};
  for (const auto& [first, gap] : gaps_) {
    if (ack.missing.size() == Ack::kMaxMissing) {
      ack.known_until = first;
      break;
    }
    ack.missing.push_back({first, gap.end});
  }
  return ack;
}

Time MultipathReceiver::deadline() const {
  const Time ack_due = std::ranges::min_element(arrivals_, {}, &Arrivals::ack_due)->ack_due;
  return gaps_.empty() ? ack_due : std::min(ack_due, gaps_.begin()->second.opened + kGapLifetime);
}

void MultipathReceiver::OnTimer(Time now) {
  // Gaps open in the order of their numbers, so the first is the oldest.
  while (!gaps_.empty() && now >= gaps_.begin()->second.opened + kGapLifetime) gaps_.erase(gaps_.begin());
}
