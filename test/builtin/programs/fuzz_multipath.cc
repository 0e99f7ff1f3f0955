// The fuzzer's tests of the multipath frames, their two state machines, and the fair queue.
#include "fuzz_multipath.h"

#include <map>
#include <set>

#include "../../../native/channel/classes.h"
#include "../../../native/channel/fair_queue.h"
#include "multipath_pair.h"

// Any frames from a hostile peer, between packets of our own. No number may be delivered twice.
void FuzzFrames(FuzzedDataProvider& input) {
  MultipathPair pair;
  pair.to_receiver = pair.to_sender = [](Slot, Packet) {};
  Classifier classifier(1);
  std::set<Number> accepted;
  pair.deliver = [](const Packet& packet) { assert(FlowOf(packet) && Get16(&packet[ip4::kLength]) == packet.size()); };
  for (int steps = 0; steps < 200 && input.remaining_bytes() > 0; steps++) {
    const auto slot = input.ConsumeIntegralInRange<Slot>(0, MultipathPair::kPaths - 1);
    if (input.ConsumeBool()) pair.sender.Send(slot, PacketWithId(0, IPPROTO_TCP, 40), {Mode::kResend}, pair.now);
    Packet payload = input.ConsumeBytes<uint8_t>(input.ConsumeIntegralInRange<size_t>(1, 100));
    if (payload.empty()) return;
    pair.ArriveAtSender(slot, payload);
    Packet restored = payload;
    if (const auto numbered = DecodeNumbered(restored, pair.receiver.next())) {
      const auto verdict = pair.receiver.Receive(slot, numbered->number, restored, pair.now);
      assert(verdict == MultipathReceiver::Verdict::kCopy || accepted.insert(numbered->number).second);
      classifier.OnArrival(restored, numbered->wish, pair.now);
      const Flow reply = FlowOf(restored)->Reversed();
      const Mode mode = classifier.PolicyOf(reply, pair.now).mode;
      // A fragment keeps the policy of its datagram's first, whatever has been wished since.
      assert(reply.fragment_id || mode == (numbered->wish ? numbered->wish->mode : Mode::kOnce));
    }
    pair.ArriveAtReceiver(slot, payload);
    pair.now += std::chrono::milliseconds(input.ConsumeIntegral<uint8_t>());
    pair.RunTimers();
  }
}

// An honest pair over paths that lose, repeat and reorder at will. Each packet arrives at most once and unchanged, TCP
// stays in order, and once the paths work again a new packet arrives.
void FuzzMultipath(FuzzedDataProvider& input) {
  struct InFlight {
    bool is_ack;
    Slot slot;
    Packet payload;
  };
  MultipathPair pair;
  std::vector<InFlight> in_flight;
  std::map<uint32_t, Packet> undelivered;
  uint32_t last_id = 0, last_tcp_id = 0;
  pair.to_receiver = [&](Slot slot, Packet payload) { in_flight.push_back({false, slot, std::move(payload)}); };
  pair.to_sender = [&](Slot slot, Packet payload) { in_flight.push_back({true, slot, std::move(payload)}); };
  pair.deliver = [&](const Packet& packet) {
    const uint32_t id = Get32(&packet[ip4::kSource]);
    assert(undelivered.contains(id) && undelivered[id] == packet);
    undelivered.erase(id);
    assert(packet[ip4::kProtocol] != IPPROTO_TCP || std::exchange(last_tcp_id, id) < id);
  };
  const auto send = [&](Slot slot, uint8_t protocol, Mode mode) {
    last_id++;
    pair.sender.Send(slot, undelivered[last_id] = PacketWithId(last_id, protocol, 20 + last_id % 40), {mode}, pair.now);
  };
  const auto arrive = [&](const InFlight one) {
    if (one.is_ack) pair.ArriveAtSender(one.slot, one.payload);
    else pair.ArriveAtReceiver(one.slot, one.payload);
  };

  for (int steps = 0; steps < 2000 && input.remaining_bytes() > 0; steps++) {
    const auto step = input.ConsumeIntegralInRange(0, 7);
    const auto slot = input.ConsumeIntegralInRange<Slot>(0, MultipathPair::kPaths - 1);
    if (step <= 1) {
      send(slot, input.ConsumeBool() ? IPPROTO_TCP : IPPROTO_UDP, input.ConsumeBool() ? Mode::kResend : Mode::kDuplicate);
    } else if (step <= 4 && !in_flight.empty()) {
      // It arrives, is lost, or arrives and stays to arrive again.
      const auto index = input.ConsumeIntegralInRange<size_t>(0, in_flight.size() - 1);
      if (step != 3) arrive(in_flight[index]);
      if (step != 4) in_flight.erase(in_flight.begin() + static_cast<ptrdiff_t>(index));
    } else if (step == 5) {
      pair.now += std::chrono::milliseconds(input.ConsumeIntegral<uint8_t>());
      pair.RunTimers();
    } else if (step == 6) {
      pair.is_usable[slot] = input.ConsumeBool();
      pair.has_room[slot] = input.ConsumeBool();
    } else if (step == 7) {
      pair.sender.Forget(slot);
    }
  }

  in_flight.clear();
  pair.has_room[0] = pair.has_room[1] = true;
  send(0, IPPROTO_TCP, Mode::kResend);
  for (const Time end = pair.now + 2s; pair.now < end && undelivered.contains(last_id); pair.now += 20ms) {
    for (const InFlight& one : std::exchange(in_flight, {})) arrive(one);
    pair.RunTimers();
  }
  assert(!undelivered.contains(last_id));
}

// Each packet that is pushed is popped or counted as dropped, and a flow's packets stay in order.
void FuzzQueue(FuzzedDataProvider& input) {
  FairQueue queue;
  Time now{1h};
  uint32_t pushed = 0;
  uint64_t gone = 0;
  std::map<uint8_t, uint32_t> last_ids;
  const auto pop = [&] {
    const auto packet = queue.Pop(input.ConsumeIntegralInRange<size_t>(1500, 65536), now);
    gone += queue.TakeDrops() + (packet ? 1 : 0);
    if (!packet) return;
    const uint32_t id = Get32(&packet->bytes[ip4::kSource]);
    assert(std::exchange(last_ids[packet->bytes[ip4::kProtocol]], id) < id);
    assert(Checksum(OnesComplementSum(View(packet->bytes).first(ip4::kMinBytes))) == 0);
  };
  for (int steps = 0; steps < 300 && input.remaining_bytes() > 0; steps++) {
    const auto flow = input.ConsumeIntegral<uint8_t>();
    Packet packet = PacketWithId(++pushed, flow, input.ConsumeIntegralInRange<size_t>(ip4::kMinBytes, kMaxPacketBytes));
    packet[ip4::kTrafficClass] = flow >> 6;
    SetIpLength(packet.data(), packet.size());
    queue.Push(flow, {std::move(packet), now, {.is_fast = flow % 8 == 0}});
    now += std::chrono::milliseconds(input.ConsumeIntegralInRange(0, 15));
    if (input.ConsumeBool()) pop();
  }
  for (uint32_t tries = 0; !queue.empty(); tries++) {
    assert(tries < pushed);
    pop();
  }
  assert(gone + queue.TakeDrops() == pushed);
}
