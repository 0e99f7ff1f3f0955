#pragma once

#include <cerrno>
#include <string>
#include <system_error>

// Returns the result of a system call. If it is negative, throws "cannot ACTION: REASON", which the daemon shows as the
// path's last error.
template <typename Result>
Result Checked(Result result, const std::string& action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "cannot " + action);
  return result;
}
