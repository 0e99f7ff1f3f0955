#pragma once

#include <cerrno>
#include <string>
#include <system_error>

// Returns the result of a system call, or throws what the daemon will show as the path's last error.
template <typename Result>
Result Checked(Result result, const std::string& doing) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "cannot " + doing);
  return result;
}
