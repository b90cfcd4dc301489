/* Preloaded, this moves CLOCK_REALTIME alone. Moving the monotonic clock too, as faketime does,
 * hangs Python's timed waits. The drift counts from SHIFT_CLOCK_SINCE_NS, in true Unix time. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

static int (*true_gettime)(clockid_t, struct timespec *);
static long long offset, since;
static double ppm;

static const char *setting(const char *name) { return getenv(name) ?: "0"; }

__attribute__((constructor)) static void load(void) {
  offset = atoll(setting("SHIFT_CLOCK_NS"));
  since = atoll(setting("SHIFT_CLOCK_SINCE_NS"));
  ppm = atof(setting("SHIFT_CLOCK_PPM"));
  true_gettime = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  if (!true_gettime) load(); /* another library's constructor may run before ours */
  int failed = true_gettime(clock, time);
  if (failed || clock != CLOCK_REALTIME) return failed;
  long long ns = time->tv_sec * 1000000000LL + time->tv_nsec;
  ns += offset + (long long)((ns - since) * ppm / 1e6);
  *time = (struct timespec){ns / 1000000000, ns % 1000000000};
  return 0;
}

/* Node's Date.now() asks this way, which does not pass through the function above. */
int gettimeofday(struct timeval *restrict time, void *restrict zone) {
  struct timespec now;
  if (clock_gettime(CLOCK_REALTIME, &now)) return -1;
  *time = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
  return 0;
}
