#pragma once

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "system_call.h"
#include "headers.h"

struct TunDevice {
  int fd;
  TunOffloads offloads;
};

// Opens the existing TUN device `name`, and turns on the offloads that the kernel has. Throws on failure.
// The offloads stay on after this process ends. The daemon turns them off before stock OpenVPN gets the device.
inline TunDevice AttachTun(const std::string& name) {
  // TUNSETIFF creates a device that is missing, and the daemon's firewall rules would not cover that one.
  Checked(if_nametoindex(name.c_str()) == 0 ? -1 : 0, "find " + name);
  const int fd = Checked(open("/dev/net/tun", O_RDWR | O_NONBLOCK), "open /dev/net/tun");
  ifreq request{};
  request.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR;
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  Checked(ioctl(fd, TUNSETIFF, &request), "attach to " + name);
  // Linux 6.2's TUN_F_USO4 and TUN_F_USO6, which older headers lack.
  constexpr unsigned kTcp = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6, kUdp = 0x20 | 0x40;
  const bool udp = ioctl(fd, TUNSETOFFLOAD, kTcp | kUdp) == 0;
  const bool tcp = udp || ioctl(fd, TUNSETOFFLOAD, kTcp) == 0;
  return {fd, {tcp, udp}};
}
