const script = `
import socket
sender = socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
# Type 134, a hop limit of 64 and a router lifetime of 20 s.
sender.sendto(bytes.fromhex("8600000040000014") + bytes(8), ("ff02::1%eth0", 0, 0, socket.if_nametoindex("eth0")))`;

/** The host says that it is an IPv6 router. */
export function advertise(host) {
  return host.run("python3", "-c", script);
}
