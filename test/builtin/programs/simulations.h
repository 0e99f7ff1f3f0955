// Plays the data channel's decisions on a simulated clock, for packets.test.ts.
#pragma once

#include <iostream>
#include <map>
#include <random>

#include "../../../native/channel/fair_queue.h"
#include "multipath_pair.h"

inline double ToMs(Duration duration) { return std::chrono::duration<double, std::milli>(duration).count(); }
inline Duration FromMs(double ms) { return std::chrono::duration_cast<Duration>(std::chrono::duration<double, std::milli>(ms)); }

// Sends a steady flow for 10 s, routed to the first of two lines. Of `mixed` TCP, half may take no metered line.
// Reads:  duplicate|resend tcp|udp|mixed PACKETS_A_SECOND, and for each line
//         ONE_WAY_MS LOSS_PERCENT KBPS QUEUE_MS CUT_AT_MS CUT_FOR_MS IS_METERED
// Prints: lost, repeated, reordered, the longest gap and delay in ms, the share that took over 100 ms, and for each
//         line its bytes against the flow's.
inline void SimulateMultipath(std::istream& words) {
  constexpr size_t kPacketBytes = 1000, kOuterBytes = 66;
  struct Line {
    double one_way_ms, loss_percent, kbps, queue_ms, cut_at_ms, cut_for_ms;
    bool is_metered;
    Time busy_until;
    double bytes = 0;
  } lines[MultipathPair::kPaths];
  std::string mode, protocol;
  uint32_t rate;
  words >> mode >> protocol >> rate;
  for (Line& line : lines)
    words >> line.one_way_ms >> line.loss_percent >> line.kbps >> line.queue_ms >> line.cut_at_ms >> line.cut_for_ms >> line.is_metered;

  MultipathPair pair;
  for (Slot slot = 0; slot < MultipathPair::kPaths; slot++) pair.is_metered[slot] = lines[slot].is_metered;
  const Time start = pair.now;
  std::mt19937 random(1);
  std::multimap<Time, std::function<void()>> arrivals;
  const auto carry = [&](Slot slot, Packet payload, bool is_ack) {
    Line& line = lines[slot];
    line.bytes += static_cast<double>(payload.size() + kOuterBytes);
    const double since_cut_ms = ToMs(pair.now - start) - line.cut_at_ms;
    if ((since_cut_ms >= 0 && since_cut_ms < line.cut_for_ms) || random() % 10000 < line.loss_percent * 100) return;
    Time sent = pair.now;
    if (!is_ack) {
      if (line.busy_until > pair.now + FromMs(line.queue_ms)) return;
      sent = line.busy_until = std::max(sent, line.busy_until) + FromMs(8.0 * static_cast<double>(payload.size()) / line.kbps);
    }
    arrivals.emplace(sent + FromMs(line.one_way_ms),
                     [=, &pair] { is_ack ? pair.ArriveAtSender(slot, payload) : pair.ArriveAtReceiver(slot, payload); });
  };
  pair.to_receiver = [&](Slot slot, Packet payload) { carry(slot, std::move(payload), false); };
  pair.to_sender = [&](Slot slot, Packet payload) { carry(slot, std::move(payload), true); };

  const uint32_t count = 10 * rate;
  const auto sent_at = [&](uint32_t id) { return start + FromMs(1000.0 * id / rate); };
  std::vector<int> copies(count);
  uint32_t sent = 0, highest = 0, reordered = 0, slow = 0;
  Time last_delivery = kNever;
  Duration gap{}, delay{};
  pair.deliver = [&](const Packet& packet) {
    const uint32_t id = Get32(&packet[ip4::kSource]);
    copies[id]++;
    reordered += id < highest;
    highest = std::max(highest, id);
    if (last_delivery != kNever) gap = std::max(gap, pair.now - last_delivery);
    delay = std::max(delay, pair.now - sent_at(id));
    slow += pair.now - sent_at(id) > 100ms;
    last_delivery = pair.now;
  };
  for (; pair.now < start + 12s; pair.now += 1ms) {
    for (; !arrivals.empty() && arrivals.begin()->first <= pair.now; arrivals.erase(arrivals.begin())) arrivals.begin()->second();
    pair.RunTimers();
    for (; sent < count && sent_at(sent) <= pair.now; sent++) {
      Packet packet = PacketWithId(sent, protocol == "udp" ? IPPROTO_UDP : IPPROTO_TCP, kPacketBytes);
      const OnMetered on_metered = protocol == "mixed" && sent % 2 == 0 ? OnMetered::kNever : OnMetered::kWithinBudget;
      pair.sender.Send(0, std::move(packet), {mode == "resend" ? Mode::kResend : Mode::kDuplicate, on_metered}, pair.now);
    }
  }
  std::cout << std::ranges::count(copies, 0) << ' ' << std::ranges::count_if(copies, [](int times) { return times > 1; }) << ' '
            << reordered << ' ' << ToMs(gap) << ' ' << ToMs(delay) << ' ' << 1.0 * slow / count << ' ';
  for (const Line& line : lines) std::cout << line.bytes / count / (kPacketBytes + kOuterBytes) << ' ';
}

// Feeds a fair queue that sends one packet each millisecond, for 10 s.
// Reads:  for each flow, fast|bulk PACKETS_A_SECOND
// Prints: for each flow, how many packets were sent and their longest wait in ms.
inline void SimulateQueue(std::istream& words) {
  struct Source {
    bool is_fast;
    uint32_t rate, pushed = 0, sent = 0;
    Duration longest{};
  };
  std::vector<Source> sources;
  std::string lane;
  for (uint32_t rate; words >> lane >> rate;) sources.push_back({lane == "fast", rate});
  FairQueue queue;
  for (uint32_t ms = 0; ms < 10'000; ms++) {
    const Time now(1h + std::chrono::milliseconds(ms));
    for (uint32_t flow = 0; flow < sources.size(); flow++)
      for (Source& source = sources[flow]; source.pushed < uint64_t{source.rate} * ms / 1000; source.pushed++)
        queue.Push(flow, {PacketWithId(flow, IPPROTO_UDP, 1500), now, {.is_fast = source.is_fast}});
    const auto packet = queue.Pop(1500, now);
    if (!packet) continue;
    Source& source = sources[Get32(&packet->bytes[ip4::kSource])];
    source.sent++;
    source.longest = std::max(source.longest, now - packet->queued);
  }
  for (const Source& source : sources) std::cout << source.sent << ' ' << ToMs(source.longest) << ' ';
}
