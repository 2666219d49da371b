// An NVML that takes its answers from CUDA, but for the one that LIE names.
#include <cuda.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int lie(const char *about) { return !strcmp(getenv("LIE") ?: "", about); }

static int attribute(CUdevice_attribute which) {
    int value = 0;
    return cuDeviceGetAttribute(&value, which, 0), value;
}

static char uuid[96];
nvmlReturn_t nvmlInit(void) { return lie("init") ? NVML_ERROR_DRIVER_NOT_LOADED : 0; }
nvmlReturn_t nvmlShutdown(void) { return 0; }
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *given, nvmlDevice_t *device) { return strcpy(uuid, given), 0; }
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *text, unsigned size) {
    return !strcpy(text, lie("uuid") ? "GPU-1" : uuid);
}
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *text, unsigned size) {
    return lie("name") ? 0 : cuDeviceGetName(text, size, 0);
}
nvmlReturn_t nvmlSystemGetNVMLVersion(char *text, unsigned size) { return !strcpy(text, "13.580.1"); }
nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned size) {
    return !strcpy(text, lie("driver") ? "575.1" : "580.1");
}
nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    return cuDriverGetVersion(version), *version += lie("cuda"), 0;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    *major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    if (lie("no-minor")) return 0;
    return *minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR), 0;
}

nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    if (lie("no-bus")) return 0;
    pci->domain = attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
    pci->device = attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID);
    return pci->bus = attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) + lie("bus"), 0;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    size_t free, total;
    cuMemGetInfo(&free, &total);
    memory->total = total << lie("total"), memory->free = lie("free") ? total : free;
    if (!lie("no-used")) memory->used = total - memory->free;
    return 0;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    nvmlMemory_t first = {.used = memory->used};
    nvmlDeviceGetMemoryInfo(device, &first);
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    return *memory = (nvmlMemory_v2_t){memory->version, first.total, 0, first.free, first.used}, 0;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *found) {
    size_t free, total;
    cuMemGetInfo(&free, &total);
    found[0] = (nvmlProcessInfo_t){getpid() + 1, 5},
    found[1] = (nvmlProcessInfo_t){getpid(), lie("process") ? 7 : total - free};
    return *count = 2, 0;
}
