#include "udp_socket.h"

#include <netinet/udp.h>

#include <algorithm>

#include "failure.h"

namespace {

constexpr int kBufferBytes = 2 * 1024 * 1024;

int SetOption(int fd, int level, int name, int value) { return setsockopt(fd, level, name, &value, sizeof value); }

// All that a message points to, but for its bytes.
struct Envelope {
  sockaddr_in address;
  iovec piece;
  alignas(cmsghdr) uint8_t notes[CMSG_SPACE(sizeof(in_pktinfo)) + CMSG_SPACE(sizeof(int))];

  msghdr Around(View bytes, size_t note_bytes) {
    piece = {const_cast<uint8_t*>(bytes.data()), bytes.size()};
    msghdr message{};
    message.msg_name = &address;
    message.msg_namelen = sizeof address;
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
    message.msg_control = notes;
    message.msg_controllen = note_bytes;
    return message;
  }
};

template <typename Value>
void AddNote(msghdr& message, int level, int type, const Value& value) {
  auto* note = reinterpret_cast<cmsghdr*>(static_cast<uint8_t*>(message.msg_control) + message.msg_controllen);
  note->cmsg_len = CMSG_LEN(sizeof value);
  note->cmsg_level = level;
  note->cmsg_type = type;
  std::memcpy(CMSG_DATA(note), &value, sizeof value);
  message.msg_controllen += CMSG_SPACE(sizeof value);
}

template <typename Value>
Value NoteOf(msghdr& message, int level, int type) {
  Value value{};
  for (cmsghdr* note = CMSG_FIRSTHDR(&message); note != nullptr; note = CMSG_NXTHDR(&message, note))
    if (note->cmsg_level == level && note->cmsg_type == type) std::memcpy(&value, CMSG_DATA(note), sizeof value);
  return value;
}

}  // namespace

UdpSocket::UdpSocket(uint16_t port, uint32_t mark) {
  fd_ = Checked(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0), "open a UDP socket");
  Checked(SetOption(fd_, SOL_SOCKET, SO_MARK, static_cast<int>(mark)), "mark the socket");
  for (const auto& [forced, capped] : {std::pair{SO_RCVBUFFORCE, SO_RCVBUF}, {SO_SNDBUFFORCE, SO_SNDBUF}})
    if (SetOption(fd_, SOL_SOCKET, forced, kBufferBytes) < 0) SetOption(fd_, SOL_SOCKET, capped, kBufferBytes);
  segments_ = SetOption(fd_, SOL_UDP, UDP_SEGMENT, 0) == 0;
  coalesces_ = SetOption(fd_, SOL_UDP, UDP_GRO, 1) == 0;
  if (port == 0) return;
  // A server answers from the address that was dialled, whichever WAN has it.
  Checked(SetOption(fd_, IPPROTO_IP, IP_PKTINFO, 1), "ask for datagrams' addresses");
  const sockaddr_in any = {AF_INET, htons(port), {}, {}};
  Checked(bind(fd_, reinterpret_cast<const sockaddr*>(&any), sizeof any), "listen on UDP port " + std::to_string(port));
}

void UdpSocket::GiveUpPort() const {
  const sockaddr nowhere = {AF_UNSPEC, {}};
  Checked(connect(fd_, &nowhere, sizeof nowhere), "give up the socket's port");
}

void UdpSocket::Receive(const std::function<void(Bytes, const Ends&)>& take) {
  std::array<Envelope, kBatch> envelopes;
  std::array<mmsghdr, kBatch> messages;
  for (size_t index = 0; index < kBatch; index++)
    messages[index].msg_hdr = envelopes[index].Around(buffers_[index], sizeof Envelope::notes);
  const auto count = static_cast<size_t>(std::max(0, recvmmsg(fd_, messages.data(), kBatch, 0, nullptr)));
  for (size_t index = 0; index < count; index++) {
    auto& [message, length] = messages[index];
    const sockaddr_in& from = envelopes[index].address;
    const Ends ends = {from.sin_addr.s_addr, NoteOf<in_pktinfo>(message, IPPROTO_IP, IP_PKTINFO).ipi_spec_dst.s_addr,
                       from.sin_port};
    const auto segment_bytes = NoteOf<unsigned>(message, SOL_UDP, UDP_GRO);
    const size_t step = segment_bytes > 0 ? segment_bytes : length;
    for (size_t at = 0; at < length; at += step) take({&buffers_[index][at], std::min(step, length - at)}, ends);
  }
}

void UdpSocket::Send(std::span<const Run> runs, const Ends& ends) const {
  std::array<Envelope, kMostRuns> envelopes;
  std::array<mmsghdr, kMostRuns> messages;
  for (size_t index = 0; index < runs.size(); index++) {
    const auto& [bytes, segment_bytes] = runs[index];
    envelopes[index] = {{AF_INET, ends.port, {ends.remote}, {}}, {}, {}};
    msghdr& message = messages[index].msg_hdr = envelopes[index].Around(bytes, 0);
    if (ends.local != 0) AddNote(message, IPPROTO_IP, IP_PKTINFO, in_pktinfo{0, {ends.local}, {}});
    if (bytes.size() > segment_bytes) AddNote(message, SOL_UDP, UDP_SEGMENT, static_cast<uint16_t>(segment_bytes));
  }
  for (size_t done = 0; done < runs.size();) {
    const int sent = sendmmsg(fd_, &messages[done], static_cast<unsigned>(runs.size() - done), 0);
    if (sent > 0) {
      done += static_cast<size_t>(sent);
      continue;
    }
    // The kernel segments nothing that would need fragments, nor for some devices. Any other error is a lost packet.
    const auto& [bytes, step] = runs[done++];
    if (bytes.size() <= step || (errno != EINVAL && errno != EMSGSIZE && errno != EIO)) continue;
    std::array<Run, kMostRuns> singles;
    size_t count = 0;
    for (size_t at = 0; at < bytes.size() && count < kMostRuns; at += step)
      singles[count++] = {bytes.subspan(at, std::min(step, bytes.size() - at)), step};
    Send(std::span(singles).first(count), ends);
  }
}
