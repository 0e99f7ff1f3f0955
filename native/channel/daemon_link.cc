#include "daemon_link.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <sys/socket.h>
#include <unistd.h>

#include <stdexcept>

#include "system_call.h"

DaemonLink::DaemonLink() { Checked(fcntl(STDOUT_FILENO, F_SETFL, O_NONBLOCK), "set up the link to the daemon"); }

bool DaemonLink::ReadCommands(const std::function<void(Slot, Command, View)>& on_command) {
  const ssize_t count = read(STDIN_FILENO, incoming_.data() + partial_bytes_, incoming_.size() - partial_bytes_);
  if (count <= 0) return count < 0 && (errno == EINTR || errno == EAGAIN);
  const size_t filled = partial_bytes_ + static_cast<size_t>(count);
  View rest(incoming_.data(), filled);
  while (rest.size() >= kHeaderBytes && rest.size() >= kHeaderBytes + Get16(&rest[2])) {
    const View body = rest.subspan(kHeaderBytes, Get16(&rest[2]));
    on_command(rest[0], static_cast<Command>(rest[1]), body);
    rest = rest.subspan(kHeaderBytes + body.size());
  }
  partial_bytes_ = rest.size();
  std::memmove(incoming_.data(), rest.data(), partial_bytes_);
  // Wipe the commands that were handled, as some hold keys.
  OPENSSL_cleanse(incoming_.data() + partial_bytes_, filled - partial_bytes_);
  return true;
}

DaemonLink::PathDescriptors DaemonLink::ReceiveDescriptors() {
  constexpr int kDescriptorSocket = 3;
  int fds[2];
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof fds)];
  msghdr message{};
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  Checked(recvmsg(kDescriptorSocket, &message, MSG_DONTWAIT), "receive a path's descriptors");
  const cmsghdr* const rights = CMSG_FIRSTHDR(&message);
  if (rights == nullptr || rights->cmsg_len != CMSG_LEN(sizeof fds)) throw std::runtime_error("too many open files");
  std::memcpy(fds, CMSG_DATA(rights), sizeof fds);
  return {Descriptor(fds[0]), Descriptor(fds[1])};
}

void DaemonLink::QueueEvent(Slot slot, Event event, View body, View more) {
  uint8_t header[kHeaderBytes] = {slot, static_cast<uint8_t>(event)};
  Put16(header + 2, body.size() + more.size());
  for (const View part : {View(header), body, more}) outgoing_.insert(outgoing_.end(), part.begin(), part.end());
}

void DaemonLink::Flush() {
  const ssize_t count = outgoing_.empty() ? 0 : write(STDOUT_FILENO, outgoing_.data(), outgoing_.size());
  if (count > 0) outgoing_.erase(outgoing_.begin(), outgoing_.begin() + count);
}
