// The built-in engine's data channel for one path:  slicegate-channel DEVICE PORT MARK SUBNET NETMASK VPN_IP
#include <grp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "channel.h"

namespace {

constexpr uid_t kNobody = 65534;

uint32_t AddressOf(const char* text) { return ntohl(inet_addr(text)); }

// Leaving root also clears every capability.
void GiveUpPrivileges() {
  Checked(setgroups(0, nullptr), "give up groups");
  Checked(setresgid(kNobody, kNobody, kNobody), "give up the group");
  Checked(setresuid(kNobody, kNobody, kNobody), "give up root");
  Checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forgo new privileges");
  // No other process of that user may read the keys, and no core file may hold them.
  Checked(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), "hide its memory");
}

}  // namespace

int main(int count, char** words) try {
  if (count != 7) throw std::runtime_error("this program is for slicegate to run");
  // It ends when its input does. Ctrl-C reaches it too, before the daemon has sent the peer its farewell.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  const auto channel = std::make_unique<Channel>(words[1], std::stoul(words[2]), std::stoul(words[3]),
                                                 Sources{AddressOf(words[4]), AddressOf(words[5]), AddressOf(words[6])});
  GiveUpPrivileges();
  channel->Run();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
