// The OpenVPN parameters that both engines use.

/** The data ciphers, most preferred first. */
export const ciphers = ["AES-256-GCM", "AES-128-GCM", "CHACHA20-POLY1305"] as const;
/** Our client's IV_GUI_VER, by which a server tells it from a stock client. */
export const clientName = "slicegate";
/** `ping` and `ping-restart`. They can be long, because our probes detect failure and keep NAT mappings open. */
export const keepaliveSeconds = { ping: 20, restart: 60 } as const;
/** `max-packet-size` for control packets. It is small, because the handshake runs before the path's MTU is known. */
export const handshakePacketBytes = 800;
/** How long a client waits for a server's first answer, and then before its next attempt. */
export const dialling = { timeoutSeconds: 4, pauseMs: 500 } as const;
export const vpnNetmask = "255.255.255.0";
