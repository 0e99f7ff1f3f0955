// The built-in engine's OpenVPN data channel. The daemon runs one for each gateway, and gives it the paths' devices and
// sockets as they come. TLS and key negotiation run in the daemon (gateway/engines/builtin), which sends the keys on
// standard input. Before it reads anything, the process drops its privileges and limits its system calls.
//
//   from the network   udp_socket > inbound > data_key (decrypt) > multipath_receiver > coalesce > TUN device
//                                           > control_auth > control_filter > daemon_link
//   to the network     TUN device > classes > segment > fair_queue > multipath_sender > data_key (encrypt)
//                                 > send_queue > udp_socket
#include <grp.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "gateway.h"
#include "seccomp.h"

namespace {

constexpr uid_t kNobody = 65534;

// Becomes `nobody`. Changing the user from root also clears every capability.
void DropPrivileges() {
  Checked(setgroups(0, nullptr), "give up groups");
  Checked(setresgid(kNobody, kNobody, kNobody), "give up the group");
  Checked(setresuid(kNobody, kNobody, kNobody), "give up root");
  Checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forgo new privileges");
  // No other process of that user may read the keys, and no core file may hold them.
  Checked(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), "hide its memory");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 || std::string(argv[1]) != "serve") throw std::runtime_error("this program is for slicegate to run");
  // The process ends when standard input closes. Ctrl-C reaches the whole process group, but the daemon still needs
  // this process to send the exit notification to the peer.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
#ifdef M_TRIM_THRESHOLD
  // The queues grow and empty all the time. Giving their memory back each time would cost a page fault for each packet.
  mallopt(M_TRIM_THRESHOLD, 4 * 1024 * 1024);
#endif
  const auto gateway = std::make_unique<Gateway>();
  DropPrivileges();
  // OpenSSL would read its configuration and load its providers at its first use, when no file can be opened any more.
  if (OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, nullptr) != 1) throw std::runtime_error("cannot start OpenSSL");
  InstallSeccompFilter();
  gateway->Run();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
