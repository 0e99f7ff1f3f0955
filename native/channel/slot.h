#pragma once

#include <cstdint>

// A path's place in its gateway's process. A gateway has up to four paths, and as many again may be closing.
using Slot = uint8_t;
constexpr Slot kSlots = 8;
