// Messages to and from the daemon, on standard input and output: a type, a length of two bytes, and a body.
// messages.ts is the other end, and says what each holds.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "bytes.h"

enum class Order : uint8_t { kAuthKey, kControl, kPeer, kInstall, kSendWith, kForget, kPing, kLimitRuns, kNewPort, kCryptKeys };
enum class News : uint8_t { kReady, kControl, kMoved, kWorn, kTally };

class DaemonLink {
 public:
  DaemonLink();

  // False once the daemon has gone.
  bool Read(const std::function<void(Order, View)>& obey);
  // Never waits: traffic must go on while the daemon is stalled.
  void Tell(News news, View head, View rest = {});
  void Flush();
  bool IsBehind() const { return !outgoing_.empty(); }
  // What is told only if there is room, such as a control packet, keeps the backlog bounded.
  bool HasRoom() const { return outgoing_.size() < 64 * 1024; }

 private:
  std::array<uint8_t, 8192> incoming_;
  size_t held_ = 0;
  std::vector<uint8_t> outgoing_;
};
