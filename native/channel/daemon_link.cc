#include "daemon_link.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <unistd.h>

#include "system_call.h"

namespace {
constexpr size_t kHeaderBytes = 3;
}

DaemonLink::DaemonLink() { Checked(fcntl(STDOUT_FILENO, F_SETFL, O_NONBLOCK), "set up the link to the daemon"); }

bool DaemonLink::ReadCommands(const std::function<void(Command, View)>& on_command) {
  const ssize_t count = read(STDIN_FILENO, incoming_.data() + partial_bytes_, incoming_.size() - partial_bytes_);
  if (count <= 0) return count < 0 && (errno == EINTR || errno == EAGAIN);
  const size_t filled = partial_bytes_ + static_cast<size_t>(count);
  View rest(incoming_.data(), filled);
  while (rest.size() >= kHeaderBytes && rest.size() >= kHeaderBytes + Get16(&rest[1])) {
    const View body = rest.subspan(kHeaderBytes, Get16(&rest[1]));
    on_command(static_cast<Command>(rest[0]), body);
    rest = rest.subspan(kHeaderBytes + body.size());
  }
  partial_bytes_ = rest.size();
  std::memmove(incoming_.data(), rest.data(), partial_bytes_);
  // Wipe the commands that were handled, as some hold keys.
  OPENSSL_cleanse(incoming_.data() + partial_bytes_, filled - partial_bytes_);
  return true;
}

void DaemonLink::QueueEvent(Event event, View body, View more) {
  uint8_t header[kHeaderBytes] = {static_cast<uint8_t>(event)};
  Put16(header + 1, body.size() + more.size());
  for (const View part : {View(header), body, more}) outgoing_.insert(outgoing_.end(), part.begin(), part.end());
}

void DaemonLink::Flush() {
  const ssize_t count = outgoing_.empty() ? 0 : write(STDOUT_FILENO, outgoing_.data(), outgoing_.size());
  if (count > 0) outgoing_.erase(outgoing_.begin(), outgoing_.begin() + count);
}
