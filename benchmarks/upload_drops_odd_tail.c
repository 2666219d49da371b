// The fault upload-drops-odd-tail as a library to preload, for trying an exported reproducer on a sound driver:
//     cc -shared -fPIC upload_drops_odd_tail.c -o fault.so -ldl && LD_PRELOAD=./fault.so ./a.out
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

typedef int Upload(unsigned long long dst, const void *src, size_t size);

int cuMemcpyHtoD_v2(unsigned long long dst, const void *src, size_t size) {
    Upload *real = (Upload *)dlsym(RTLD_NEXT, "cuMemcpyHtoD_v2");
    return real(dst, src, size > 4 ? size & ~(size_t)3 : size);
}
