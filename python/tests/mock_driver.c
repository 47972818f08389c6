// A CUDA driver with four devices, which runs nothing and prints what it is asked. A context is its device plus 1.
#include <stdio.h>
#include <string.h>

static const int capabilities[][2] = {{9, 0}, {8, 6}, {10, 0}, {12, 0}};
static long current = 1;
int wait_result = 0;

static int say(const char *line, int length) { return printf("%.*s\n", length, line), fflush(stdout); }

int cuInit() { return 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
  return *value = which == 75 || which == 76 ? capabilities[device][which - 75] : 0, 0;
}
int cuDevicePrimaryCtxRetain(long *context, int device) { return *context = device + 1, 0; }
int cuDevicePrimaryCtxRelease_v2() { return 0; }
int cuCtxGetCurrent(long *context) { return *context = current, 0; }
int cuCtxSetCurrent(long context) { return current = context, 0; }
int cuModuleLoadData(long *module, const char *ptx) {
  const char *target = strstr(ptx, ".target");
  return *module = 1, say(target, strcspn(target, "\n"));
}
int cuModuleUnload() { return say("unload", 6); }
int cuModuleGetFunction(long *function) { return *function = 1, 0; }
int cuFuncSetAttribute() { return 0; }
int cuLaunchKernel() { return printf("launch on %ld\n", current - 1), fflush(stdout); }
int cuStreamSynchronize() { return say("wait", 4), wait_result; }
int current_device() { return current - 1; }
