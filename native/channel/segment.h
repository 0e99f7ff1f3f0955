#pragma once

#include <functional>

#include "headers.h"

// Turns what a TUN device gave into packets as a wire carries them. Each is made in place, over the end of the one
// before it, so `emit` must be done with it when it returns. False, with nothing emitted, if the headers do not fit.
bool Segment(const VirtioHeader& header, Bytes packet, const std::function<void(View)>& emit);
