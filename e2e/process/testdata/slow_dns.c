// For LD_PRELOAD. A name under .test resolves to 127.0.0.1 after 3 s, which is longer than any timeout for a connect
// between nodes. While the file $DNS_OUTAGE_FILE exists, its lookup fails instead.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints, struct addrinfo **result) {
    __typeof__(getaddrinfo) *system_getaddrinfo = dlsym(RTLD_NEXT, "getaddrinfo");
    if (host && strstr(host, ".test")) {
        int is_outage = access(getenv("DNS_OUTAGE_FILE"), F_OK) == 0;
        sleep(3);
        if (is_outage) {
            return EAI_AGAIN;
        }
        host = "127.0.0.1";
    }
    return system_getaddrinfo(host, service, hints, result);
}
