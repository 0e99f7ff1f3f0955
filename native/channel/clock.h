#pragma once

#include <chrono>

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;
using namespace std::chrono_literals;

// The deadline of a timer that is not set.
constexpr Time kNever = Time::max();
