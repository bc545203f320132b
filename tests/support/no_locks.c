/* Preloaded, it makes the files below $NO_LOCKS_BELOW answer every request for a lock with $NO_LOCKS_ERRNO. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int refused(int descriptor) {
    char link[64], path[4096] = "";
    const char *below = getenv("NO_LOCKS_BELOW");
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (!below || readlink(link, path, sizeof path - 1) < 0 || strncmp(path, below, strlen(below))) return 0;
    errno = atoi(getenv("NO_LOCKS_ERRNO"));
    return 1;
}

int flock(int descriptor, int operation) {
    return refused(descriptor) ? -1 : syscall(SYS_flock, descriptor, operation);
}

int fcntl(int descriptor, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    int locks = command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK || command == F_OFD_SETLKW;
    return locks && refused(descriptor) ? -1 : syscall(SYS_fcntl, descriptor, command, argument);
}

int fcntl64(int descriptor, int command, ...) __attribute__((alias("fcntl")));
