#include "fair_queue.h"

#include <algorithm>

#include "headers.h"

namespace {

// Counts the memory around a packet too, so that small packets cannot take many times the limit.
size_t CostOf(const QueuedPacket& packet) { return packet.bytes.size() + sizeof packet + 16; }

}  // namespace

void FlowQueues::Push(size_t queue, QueuedPacket packet) {
  const auto [entry, is_new] = flows_.try_emplace(queue);
  if (is_new) new_flows_.push_back(entry->first);
  FlowQueue& flow = entry->second;
  flow.bytes += CostOf(packet);
  bytes_ += CostOf(packet);
  flow.packets.push_back(std::move(packet));
  if (bytes_ > kMaxBytes) DropFromLongest();
}

std::optional<QueuedPacket> FlowQueues::Pop(size_t quantum_bytes, Time now) {
  while (!new_flows_.empty() || !old_flows_.empty()) {
    const bool is_new = !new_flows_.empty();
    std::deque<size_t>& list = is_new ? new_flows_ : old_flows_;
    const size_t key = list.front();
    FlowQueue& flow = flows_.at(key);
    // A new flow's turn is short, so that a bulk flow cannot hold up the next one that is new.
    const size_t turn_bytes = is_new ? std::min<size_t>(quantum_bytes, 1500) : quantum_bytes;
    if (flow.packets.empty() || flow.turn_bytes >= turn_bytes) {
      list.pop_front();
      flow.turn_bytes -= std::min(flow.turn_bytes, turn_bytes);
      // A new flow that has emptied waits once among the old ones. Otherwise it could be new for every packet.
      if (flow.packets.empty() && !is_new) flows_.erase(key);
      else old_flows_.push_back(key);
      continue;
    }
    QueuedPacket packet = TakeFirst(flow);
    const Duration waited = flow.packets.size() < kSparedPackets ? Duration::zero() : now - packet.queued;
    if (waited > kMaxWait || (flow.codel.ShouldDrop(waited, now) && !MarkCongestion(packet.bytes))) {
      dropped_++;
      continue;
    }
    flow.turn_bytes += packet.bytes.size();
    return packet;
  }
  return std::nullopt;
}

QueuedPacket FlowQueues::TakeFirst(FlowQueue& flow) {
  QueuedPacket packet = std::move(flow.packets.front());
  flow.packets.pop_front();
  flow.bytes -= CostOf(packet);
  bytes_ -= CostOf(packet);
  return packet;
}

void FlowQueues::DropFromLongest() {
  FlowQueue& longest = std::ranges::max_element(flows_, {}, [](const auto& entry) { return entry.second.bytes; })->second;
  // The search is slow, so one search pays for many drops.
  const size_t kept_bytes = longest.bytes - std::min<size_t>(longest.bytes / 2, 64 * 1024);
  for (; longest.bytes > kept_bytes; dropped_++) TakeFirst(longest);
}

std::optional<QueuedPacket> FairQueue::Pop(size_t quantum_bytes, Time now) {
  if (!fast_.empty() && (credit_bytes_ > 0 || bulk_.empty())) {
    std::optional<QueuedPacket> packet = fast_.Pop(quantum_bytes, now);
    if (packet && !bulk_.empty()) credit_bytes_ -= std::ssize(packet->bytes);
    if (packet) return packet;
  }
  std::optional<QueuedPacket> packet = bulk_.Pop(quantum_bytes, now);
  if (packet) credit_bytes_ = std::min(kMaxCreditBytes, credit_bytes_ + std::ssize(packet->bytes) * 3 / 7);
  return packet;
}
