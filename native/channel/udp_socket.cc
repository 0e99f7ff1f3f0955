#include "udp_socket.h"

#include <netinet/udp.h>
#include <poll.h>

#include <algorithm>

#include "system_call.h"

namespace {

// The memory that a msghdr points to, except for the payload.
struct MessageStorage {
  sockaddr_in address;
  iovec payload;
  alignas(cmsghdr) uint8_t cmsgs[CMSG_SPACE(sizeof(in_pktinfo)) + CMSG_SPACE(sizeof(int))];

  msghdr MakeHeader(View bytes, size_t cmsg_bytes) {
    payload = {const_cast<uint8_t*>(bytes.data()), bytes.size()};
    msghdr message{};
    message.msg_name = &address;
    message.msg_namelen = sizeof address;
    message.msg_iov = &payload;
    message.msg_iovlen = 1;
    message.msg_control = cmsgs;
    message.msg_controllen = cmsg_bytes;
    return message;
  }
};

// Appends ancillary data; see cmsg(3). MessageStorage has room for one IP_PKTINFO and one UDP_SEGMENT.
template <typename Value>
void AddCmsg(msghdr& message, int level, int type, const Value& value) {
  auto* cmsg = reinterpret_cast<cmsghdr*>(static_cast<uint8_t*>(message.msg_control) + message.msg_controllen);
  cmsg->cmsg_len = CMSG_LEN(sizeof value);
  cmsg->cmsg_level = level;
  cmsg->cmsg_type = type;
  std::memcpy(CMSG_DATA(cmsg), &value, sizeof value);
  message.msg_controllen += CMSG_SPACE(sizeof value);
}

// Returns the ancillary data of that level and type, or zeros if the message has none.
template <typename Value>
Value ReadCmsg(msghdr& message, int level, int type) {
  Value value{};
  for (cmsghdr* cmsg = CMSG_FIRSTHDR(&message); cmsg != nullptr; cmsg = CMSG_NXTHDR(&message, cmsg)) {
    if (cmsg->cmsg_level == level && cmsg->cmsg_type == type) std::memcpy(&value, CMSG_DATA(cmsg), sizeof value);
  }
  return value;
}

}  // namespace

size_t UdpSocket::ResizeSendBuffer(size_t bytes) const {
  auto value = static_cast<int>(bytes);
  socklen_t length = sizeof value;
  // The kernel limits the value to wmem_max, and then doubles it. A socket is writable while half of that is free.
  Checked(setsockopt(fd(), SOL_SOCKET, SO_SNDBUF, &value, length), "size the send buffer");
  Checked(getsockopt(fd(), SOL_SOCKET, SO_SNDBUF, &value, &length), "size the send buffer");
  return static_cast<size_t>(value) / 2;
}

bool UdpSocket::IsWritable() const {
  pollfd request = {fd(), POLLOUT, 0};
  return poll(&request, 1, 0) == 1;
}

void UdpSocket::ResetSourcePort() const {
  // Connecting to AF_UNSPEC disconnects the socket, which releases a port that the kernel chose.
  const sockaddr unspecified = {AF_UNSPEC, {}};
  Checked(connect(fd(), &unspecified, sizeof unspecified), "give up the socket's port");
}

void UdpSocket::Receive(const std::function<void(Bytes, const Endpoints&)>& on_datagram) {
  std::array<MessageStorage, kReceiveBuffers> storage;
  std::array<mmsghdr, kReceiveBuffers> messages;
  for (size_t index = 0; index < kReceiveBuffers; index++) {
    messages[index].msg_hdr = storage[index].MakeHeader(buffers_[index], sizeof MessageStorage::cmsgs);
  }
  const auto count = static_cast<size_t>(std::max(0, recvmmsg(fd(), messages.data(), kReceiveBuffers, 0, nullptr)));
  for (size_t index = 0; index < count; index++) {
    auto& [message, length] = messages[index];
    const sockaddr_in& from = storage[index].address;
    const in_addr to = ReadCmsg<in_pktinfo>(message, IPPROTO_IP, IP_PKTINFO).ipi_spec_dst;
    const Endpoints endpoints = {from.sin_addr.s_addr, to.s_addr, from.sin_port};
    // With GRO, one message holds several datagrams back to back.
    const auto gro_bytes = ReadCmsg<unsigned>(message, SOL_UDP, UDP_GRO);
    const size_t segment_bytes = gro_bytes > 0 ? gro_bytes : length;
    for (size_t offset = 0; offset < length; offset += segment_bytes) {
      on_datagram({&buffers_[index][offset], std::min(segment_bytes, length - offset)}, endpoints);
    }
  }
}

void UdpSocket::Send(std::span<const GsoBatch> batches, const Endpoints& endpoints) const {
  std::array<MessageStorage, kMaxSendBatches> storage;
  std::array<mmsghdr, kMaxSendBatches> messages;
  for (size_t index = 0; index < batches.size(); index++) {
    const auto& [bytes, segment_bytes] = batches[index];
    storage[index] = {{AF_INET, endpoints.remote_port, {endpoints.remote_address}, {}}, {}, {}};
    msghdr& message = messages[index].msg_hdr;
    message = storage[index].MakeHeader(bytes, 0);
    const in_addr source = {endpoints.local_address};
    if (source.s_addr != 0) AddCmsg(message, IPPROTO_IP, IP_PKTINFO, in_pktinfo{0, source, {}});
    if (bytes.size() > segment_bytes) AddCmsg(message, SOL_UDP, UDP_SEGMENT, static_cast<uint16_t>(segment_bytes));
  }
  for (size_t next = 0; next < batches.size();) {
    const int sent = sendmmsg(fd(), &messages[next], static_cast<unsigned>(batches.size() - next), 0);
    if (sent > 0) {
      next += static_cast<size_t>(sent);
      continue;
    }
    const auto& [bytes, segment_bytes] = batches[next];
    next++;
    // The kernel refuses GSO if the segments need IP fragmentation, and on some devices. Those datagrams are sent again
    // without it. Any other error counts as packet loss.
    const bool is_gso_refused = bytes.size() > segment_bytes && (errno == EINVAL || errno == EMSGSIZE || errno == EIO);
    if (!is_gso_refused) continue;
    static_assert(kMaxGsoSegments <= kMaxSendBatches);
    std::array<GsoBatch, kMaxGsoSegments> datagrams;
    size_t count = 0;
    for (size_t offset = 0; offset < bytes.size() && count < datagrams.size(); offset += segment_bytes) {
      datagrams[count] = {bytes.subspan(offset, std::min(segment_bytes, bytes.size() - offset)), segment_bytes};
      count++;
    }
    Send(std::span(datagrams).first(count), endpoints);
  }
}
