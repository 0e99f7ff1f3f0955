// What both engines say to a peer.

/** Best first. */
export const ciphers = ["AES-256-GCM", "AES-128-GCM", "CHACHA20-POLY1305"] as const;
/** A client says this of itself in the handshake. */
export const clientName = "slicegate";
/** Probes watch a path and hold a NAT open, so OpenVPN's own pings can be rare. */
export const keepaliveSeconds = { ping: 20, restart: 60 } as const;
/** A handshake comes before the path's MTU is known. */
export const handshakePacketBytes = 800;
/** How long a client waits for a server's first answer, and then before its next attempt. */
export const dialling = { timeoutSeconds: 4, pauseMs: 500 } as const;
export const vpnNetmask = "255.255.255.0";
