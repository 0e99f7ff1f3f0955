#include "channel.h"

#include <poll.h>
#include <unistd.h>

#include <stdexcept>

#include "segment.h"

namespace {

// One turn of the device, after which the socket has its own.
constexpr size_t kTurnPackets = 64, kTurnBytes = 256 * 1024;
constexpr size_t kEndsBytes = 10;

std::array<uint8_t, kEndsBytes> Pack(const Ends& ends) {
  std::array<uint8_t, kEndsBytes> bytes;
  Put32(&bytes[0], ntohl(ends.remote));
  Put32(&bytes[4], ntohl(ends.local));
  Put16(&bytes[8], ntohs(ends.port));
  return bytes;
}

// Takes the next field off an order.
View Next(View& body, size_t bytes) {
  if (body.size() < bytes) throw std::runtime_error("an order from the daemon is too short");
  const View field = body.first(bytes);
  body = body.subspan(bytes);
  return field;
}

Ends NextEnds(View& body) {
  const View bytes = Next(body, kEndsBytes);
  return {htonl(Get32(&bytes[0])), htonl(Get32(&bytes[4])), htons(Get16(&bytes[8]))};
}

std::string NextName(View& body) {
  const View name = Next(body, Next(body, 1)[0]);
  return {name.begin(), name.end()};
}

}  // namespace

Channel::Channel(const std::string& device, uint16_t port, uint32_t mark, Sources sources)
    : follows_peer_(port != 0),
      sources_(sources),
      tun_(AttachTun(device)),
      socket_(port, mark),
      coalescer_(tun_.offloads, [this](std::span<const iovec> pieces) {
        // It fails while the device is down, which is a lost packet.
        [[maybe_unused]] const ssize_t written = writev(tun_.fd, pieces.data(), static_cast<int>(pieces.size()));
      }) {}

void Channel::Run() {
  const uint8_t offloads[] = {tun_.offloads.tcp, tun_.offloads.udp, socket_.segments(), socket_.coalesces()};
  daemon_.Tell(News::kReady, offloads);
  daemon_.Flush();
  for (;;) {
    pollfd waits[] = {{STDIN_FILENO, POLLIN, 0},
                      {socket_.fd(), POLLIN, 0},
                      {tun_.fd, POLLIN, 0},
                      {daemon_.IsBehind() ? STDOUT_FILENO : -1, POLLOUT, 0}};
    const auto wait = std::chrono::ceil<std::chrono::milliseconds>(report_due_ - Clock::now()).count();
    if (poll(waits, std::size(waits), has_news_ ? std::max(0, static_cast<int>(wait)) : -1) < 0) continue;
    moderation_.AfterWait();
    const uint64_t packets_before = packets_, bytes_before = received_bytes_ + sent_bytes_;

    if (waits[0].revents && !daemon_.Read([this](Order order, View body) { Obey(order, body); })) return;
    if (waits[1].revents) {
      socket_.Receive([this](Bytes datagram, const Ends& ends) { Take(datagram, ends); });
      coalescer_.Flush();
    }
    if (waits[2].revents & POLLERR) throw std::runtime_error("the device is gone");
    // The kernel has often answered a packet by the time that it is written, so the device is read unasked.
    if (waits[1].revents || waits[2].revents) ReadDevice();
    outbox_.Flush();
    if (has_moved_ && daemon_.HasRoom()) daemon_.Tell(News::kMoved, Pack(peer_)), has_moved_ = false;
    if (has_news_ && Clock::now() >= report_due_) Report();
    daemon_.Flush();
    moderation_.BeforeWait(packets_ - packets_before, received_bytes_ + sent_bytes_ - bytes_before);
  }
}

void Channel::Obey(Order order, View body) {
  switch (order) {
    case Order::kAuthKey: {
      const std::string digest = NextName(body);
      if (!gate_.SetKey(EVP_get_digestbyname(digest.c_str()), body)) throw std::runtime_error("OpenSSL lacks " + digest);
      return;
    }
    case Order::kControl: {
      const Ends ends = NextEnds(body);
      const UdpSocket::Run run[] = {{body, body.size()}};
      return socket_.Send(run, ends);
    }
    case Order::kPeer:
      outbox_.Flush();
      peer_ = NextEnds(body);
      // News of the former peer's move may be on its way, and must not be the last word.
      has_moved_ = follows_peer_;
      return;
    case Order::kInstall: {
      const std::string cipher = NextName(body);
      const View ids = Next(body, 4);
      const auto material = Next(body, DataKey::kMaterialBytes).first<DataKey::kMaterialBytes>();
      auto& slot = keys_.at(ids[0]) = DataKey::Make(EVP_get_cipherbyname(cipher.c_str()), ids[0], Get32(&ids[0]), material);
      serials_[ids[0]] = ++installed_;
      if (!slot) throw std::runtime_error("OpenSSL lacks " + cipher);
      return;
    }
    case Order::kSendWith:
      sending_id_ = Next(body, 1)[0];
      return;
    case Order::kForget: {
      const uint8_t id = Next(body, 1)[0];
      if (id == sending_id_) sending_id_ = keys_.size();
      return keys_.at(id).reset();
    }
    case Order::kPing:
      return Send(kPing);
    case Order::kLimitRuns:
      return outbox_.LimitRuns(Get16(Next(body, 2).data()));
    case Order::kNewPort:
      return socket_.GiveUpPort();
    case Order::kCryptKeys:
      if (!gate_.SetCryptKeys(body)) throw std::runtime_error("the tls-crypt keys have a wrong size; build slicegate again");
      return;
  }
  throw std::runtime_error("an order from the daemon is unknown; build slicegate again");
}

void Channel::ReadDevice() {
  const std::function<void(View)> send = [this](View packet) { Send(packet); };
  for (size_t packets = 0, bytes = 0; packets < kTurnPackets && bytes < kTurnBytes; packets++) {
    const ssize_t count = read(tun_.fd, &from_device_, sizeof from_device_) - ssize_t{sizeof(VirtioHeader)};
    if (count <= 0) return;
    const size_t length = std::min(static_cast<size_t>(count), from_device_.packet.size());
    Segment(from_device_.header, Bytes(from_device_.packet).first(length), send);
    bytes += length;
    // The first does not wait to learn whether there is a second.
    if (packets == 0 && from_device_.header.gso_type == VirtioHeader::kWhole) outbox_.Flush();
  }
}

void Channel::Send(View packet) {
  const size_t bytes = kDataHeaderBytes + packet.size();
  DataKey* const key = sending_id_ < keys_.size() ? keys_[sending_id_].get() : nullptr;
  if (key == nullptr || bytes > Outbox::kLargestDatagram || !key->Seal(packet, outbox_.Reserve(bytes))) return;
  outbox_.Add(bytes);
  packets_++, sent_bytes_ += bytes;
  has_news_ = true;
}

void Channel::Take(Bytes datagram, const Ends& ends) {
  auto [fate, packet, is_newest] = Judge(datagram, gate_, keys_, sources_);
  has_news_ = true;
  if (!packet.empty()) packets_++, received_bytes_ += datagram.size();
  // The last packet under an old key is its newest, however long someone has held it back.
  if (is_newest && follows_peer_ && serials_[KeyIdOf(datagram)] >= heard_serial_) {
    heard_serial_ = serials_[KeyIdOf(datagram)];
    if (ends != peer_) peer_ = ends, has_moved_ = true;
  }
  if (fate == Fate::kPacket) return coalescer_.Add(packet);
  if (fate == Fate::kControl && !budget_.Admits(datagram, ends == peer_)) fate = Fate::kReplayed;
  if (static_cast<size_t>(fate) < kRefusals) refused_[static_cast<size_t>(fate)]++;
  if (fate == Fate::kControl && daemon_.HasRoom()) daemon_.Tell(News::kControl, Pack(ends), datagram);
}

void Channel::Report() {
  report_due_ = Clock::now() + std::chrono::seconds(1);
  budget_.Renew();
  if (!daemon_.HasRoom()) return;
  has_news_ = false;
  std::array<uint64_t, 2 + kRefusals> tally = {received_bytes_, sent_bytes_};
  std::ranges::copy(refused_, tally.begin() + 2);
  for (uint64_t& count : tally) count = htobe64(count);
  daemon_.Tell(News::kTally, {reinterpret_cast<const uint8_t*>(tally.data()), sizeof tally});
  for (uint8_t id = 0; id < keys_.size(); id++)
    if (keys_[id] && keys_[id]->IsWorn()) daemon_.Tell(News::kWorn, {&id, 1});
}
