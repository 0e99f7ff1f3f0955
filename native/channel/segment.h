#pragma once

#include <functional>

#include "headers.h"

// Segmentation offload (TSO and USO) in user space: splits a packet from the TUN device as its virtio header asks, fills
// in the checksums, and calls `emit` for each resulting IP packet. An ordinary packet is emitted once.
// Returns false, and emits nothing, if the virtio header does not match the packet.
//
// Each segment is built in place, over the end of the one before it. `emit` must not keep the view.
bool Segment(const VirtioHeader& header, Bytes packet, const std::function<void(View)>& emit);
