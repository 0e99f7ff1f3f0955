#include "daemon_link.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <unistd.h>

#include "failure.h"

namespace {
constexpr size_t kHeadBytes = 3;
}

DaemonLink::DaemonLink() { Checked(fcntl(STDOUT_FILENO, F_SETFL, O_NONBLOCK), "set up the link to the daemon"); }

bool DaemonLink::Read(const std::function<void(Order, View)>& obey) {
  const ssize_t count = read(STDIN_FILENO, incoming_.data() + held_, incoming_.size() - held_);
  if (count <= 0) return count < 0 && (errno == EINTR || errno == EAGAIN);
  const size_t filled = held_ + static_cast<size_t>(count);
  View rest(incoming_.data(), filled);
  while (rest.size() >= kHeadBytes && rest.size() >= kHeadBytes + Get16(&rest[1])) {
    const View body = rest.subspan(kHeadBytes, Get16(&rest[1]));
    obey(static_cast<Order>(rest[0]), body);
    rest = rest.subspan(kHeadBytes + body.size());
  }
  held_ = rest.size();
  std::memmove(incoming_.data(), rest.data(), held_);
  // Some orders hold keys.
  OPENSSL_cleanse(incoming_.data() + held_, filled - held_);
  return true;
}

void DaemonLink::Tell(News news, View head, View rest) {
  uint8_t start[kHeadBytes] = {static_cast<uint8_t>(news)};
  Put16(start + 1, head.size() + rest.size());
  for (const View part : {View(start), head, rest}) outgoing_.insert(outgoing_.end(), part.begin(), part.end());
}

void DaemonLink::Flush() {
  const ssize_t count = outgoing_.empty() ? 0 : write(STDOUT_FILENO, outgoing_.data(), outgoing_.size());
  if (count > 0) outgoing_.erase(outgoing_.begin(), outgoing_.begin() + count);
}
