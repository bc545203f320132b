/* A stand-in for libnvidia-ml.so.1. It answers from STAND_IN_* variables, which nvml.py sets. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, TOO_SMALL = 7, NO_FUNCTION = 13 };

/* A handle is a GPU's index plus one, plus INSTANCE times the MIG instance's index plus one. */
typedef unsigned long Handle;
enum { INSTANCE = 1000 };

typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned pid; unsigned long long used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned char cluster[16]; int status; unsigned clique; unsigned char state; } Fabric;

static const char *text(const char *field, long number) {
    char name[96];
    snprintf(name, sizeof name, "STAND_IN_%s_%ld", field, number);
    return getenv(name);
}

static long number(const char *field, long index) {
    const char *value = text(field, index);
    return value ? atol(value) : -1;
}

static int copy(const char *value, char *out, unsigned size) {
    if (!value) return NOT_FOUND;
    snprintf(out, size, "%s", value);
    return SUCCESS;
}

static long gpu(Handle handle) { return handle % INSTANCE - 1; }

int nvmlInitWithFlags(unsigned flags) { return number("INIT_ERROR", 0); }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return copy(text("DRIVER", 0), out, size); }
int nvmlSystemGetProcessName(unsigned pid, char *out, unsigned size) { return copy(text("PROCESS", pid), out, size); }
int nvmlDeviceGetName(Handle handle, char *out, unsigned size) { return copy(text("NAME", gpu(handle)), out, size); }

int nvmlSystemGetCudaDriverVersion(int *level) {
    *level = number("API", 0);
    return *level < 0 ? NO_FUNCTION : SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = number("COUNT", 0);
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *handle) {
    *handle = index + 1;
    return number("ERROR", index);
}

int nvmlDeviceGetUUID(Handle handle, char *out, unsigned size) {
    const char *kind = handle > INSTANCE ? "MIG" : "GPU";
    snprintf(out, size, "%s-%04lx%04lx-0000-0000-0000-000000000000", kind, gpu(handle), handle / INSTANCE);
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(Handle handle, int *major, int *minor) {
    sscanf(text("CAPABILITY", gpu(handle)), "%d.%d", major, minor);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Handle handle, Memory *memory) {
    long total = number("TOTAL", gpu(handle)), instances = number("MIG", gpu(handle));
    if (total < 0) return NOT_SUPPORTED;
    if (instances >= 0 && handle < INSTANCE) return NO_PERMISSION;
    memory->total = (unsigned long long)(instances > 0 ? total / instances : total) << 20;
    memory->used = (unsigned long long)number("USED", gpu(handle)) << 20;
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetComputeMode(Handle handle, int *mode) {
    *mode = number("MODE", gpu(handle));
    return *mode < 0 ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetMigMode(Handle handle, unsigned *current, unsigned *pending) {
    *current = *pending = 1;
    return number("MIG", gpu(handle)) < 0 ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(Handle handle, unsigned *count) {
    *count = 7;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle handle, unsigned index, Handle *instance) {
    *instance = handle + INSTANCE * (index + 1);
    return index < number("MIG", gpu(handle)) ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Handle handle, unsigned *count, Process *out) {
    const char *list = text("PROCESSES", gpu(handle));
    unsigned room = *count, pid;
    unsigned long long mib;
    int length;
    for (*count = 0; sscanf(list, "%u:%llu%n", &pid, &mib, &length) == 2; list += length, ++*count)
        if (*count < room) out[*count] = (Process){pid, mib << 20, 0, 0};
    return *count > room ? TOO_SMALL : SUCCESS;
}

int nvmlDeviceGetGpuFabricInfo(Handle handle, Fabric *fabric) {
    long state = number("FABRIC", 0);
    if (state < 0) return NOT_SUPPORTED;
    *fabric = (Fabric){.state = state, .status = text("FABRIC_STATUS", 0) ? number("FABRIC_STATUS", 0) : 0};
    return SUCCESS;
}
