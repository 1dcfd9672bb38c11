#include "server/queue/events/serial.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"

static char process[16 + 1];

const char *serial_new(char serial[SERIAL_SIZE])
{
    static uint64_t count;
    if (count++ == 0) {
        uint64_t number;
        random_bytes(&number, sizeof number);
        snprintf(process, sizeof process, "%016" PRIx64, number);
    }
    snprintf(serial, SERIAL_SIZE, "%s%012" PRIx64, process, count & UINT64_C(0xffffffffffff));
    return serial;
}

bool serial_is_ours(struct span serial)
{
    return process[0] != '\0' && span_starts(serial, process);
}
