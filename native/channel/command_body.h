#pragma once

#include <stdexcept>
#include <string>

#include "udp_socket.h"

// Reads the fields of a command from the daemon, in order. Each method throws if the body is too short.
class CommandBody {
 public:
  explicit CommandBody(View body) : rest_(body) {}

  bool empty() const { return rest_.empty(); }

  View Take(size_t bytes) {
    if (rest_.size() < bytes) throw std::runtime_error("a command from the daemon is too short; build slicegate again");
    const View field = rest_.first(bytes);
    rest_ = rest_.subspan(bytes);
    return field;
  }

  View TakeRest() { return Take(rest_.size()); }
  uint8_t Take8() { return Take(1)[0]; }
  uint16_t Take16() { return Get16(Take(2).data()); }
  uint32_t Take32() { return Get32(Take(4).data()); }
  uint64_t Take64() { return Get64(Take(8).data()); }

  std::string TakeString() {
    const View text = Take(Take8());
    return {text.begin(), text.end()};
  }

  Endpoints TakeEndpoints() { return {htonl(Take32()), htonl(Take32()), htons(Take16())}; }

 private:
  View rest_;
};
