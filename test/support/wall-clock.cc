// Preloaded into a process, this adds the seconds in the file OFFSET_FILE to each reading of the wall clock.
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <dlfcn.h>
#include <time.h>
#include <unistd.h>

// Mapped once, as OpenVPN cannot open the file after it has given up root.
static const volatile int64_t* mapOffset() {
  int file = open(OFFSET_FILE, O_RDONLY);
  void* mapped = mmap(nullptr, sizeof(int64_t), PROT_READ, MAP_SHARED, file, 0);
  close(file);
  return static_cast<const volatile int64_t*>(mapped);
}

extern "C" int clock_gettime(clockid_t clock, timespec* now) noexcept {
  static const auto real = reinterpret_cast<int (*)(clockid_t, timespec*)>(dlsym(RTLD_NEXT, "clock_gettime"));
  static const volatile int64_t* offsetSeconds = mapOffset();
  int result = real(clock, now);
  if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) now->tv_sec += *offsetSeconds;
  return result;
}

extern "C" int gettimeofday(timeval* now, void*) noexcept {
  timespec exact;
  clock_gettime(CLOCK_REALTIME, &exact);
  *now = {exact.tv_sec, exact.tv_nsec / 1000};
  return 0;
}

extern "C" time_t time(time_t* copy) noexcept {
  timespec exact;
  clock_gettime(CLOCK_REALTIME, &exact);
  if (copy) *copy = exact.tv_sec;
  return exact.tv_sec;
}
