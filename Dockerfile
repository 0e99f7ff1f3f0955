# The base must be Debian 12 or later, with Node, its headers and npm.
ARG BASE=node:26-trixie-slim

FROM ${BASE} AS build
RUN apt-get update \
 && apt-get install --yes --no-install-recommends g++ libssl-dev make python3
WORKDIR /src
COPY package.json package-lock.json .npmrc ./
RUN npm ci --include=dev --ignore-scripts --no-audit --no-fund
COPY . .
# The build goes on without the built-in engine, and the COPY below does not.
RUN npm run build

FROM ${BASE}
# wireguard-go always puts its sockets in /run/wireguard, and the pod's root may be read-only.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends busybox nftables openvpn tcpdump tini wireguard-go wireguard-tools \
      charon-systemd strongswan-swanctl libcharon-extra-plugins libstrongswan-standard-plugins \
 && rm -rf /var/lib/apt/lists/* \
 && for tool in ip ping udhcpc; do command -v "$tool" || ln -s "$(command -v busybox)" "/usr/local/bin/$tool"; done \
 && ln -s /dev/shm /run/wireguard \
 && ln -s /opt/slicegate/dist/slicegate.js /usr/local/bin/slicegate
COPY --from=build /src/package.json /src/LICENSE /src/deploy/image/ /opt/slicegate/
COPY --from=build /src/native/build/Release/slicegate.node /opt/slicegate/native/build/Release/
COPY --from=build /src/native/build/slicegate-channel /opt/slicegate/native/build/
COPY --from=build /src/dist /opt/slicegate/dist
LABEL org.opencontainers.image.title="slicegate" org.opencontainers.image.licenses="Apache-2.0"
# As PID 1, Node would ignore a signal that came before its handlers, and would reap no orphan.
ENTRYPOINT ["tini", "--"]
CMD ["slicegate", "run"]
