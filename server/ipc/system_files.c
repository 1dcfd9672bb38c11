#include "server/ipc/system_files.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/text_file.h"

enum { LARGEST = 16 << 20 };

static struct copy {
    const char *path;
    struct buf bytes;
    unsigned version; /* 0 until it has been read. */
    struct stat read_at;
} copies[SYSTEM_FILES] = {
    [SYSTEM_RESOLV_CONF] = { .path = "/etc/resolv.conf" },
    [SYSTEM_HOSTS] = { .path = "/etc/hosts" },
    [SYSTEM_PASSWD] = { .path = "/etc/passwd" },
};

void system_file_replace(enum system_file which, struct span bytes)
{
    buf_free(&copies[which].bytes);
    buf_append(&copies[which].bytes, bytes);
    copies[which].version++;
}

static bool is_unchanged(const struct stat *was, const struct stat *now)
{
    return was->st_ino == now->st_ino && was->st_size == now->st_size &&
           was->st_ctim.tv_sec == now->st_ctim.tv_sec &&
           was->st_ctim.tv_nsec == now->st_ctim.tv_nsec;
}

bool system_file_refresh(enum system_file which)
{
    struct copy *copy = &copies[which];
    struct stat now; /* It follows links, as most systems have one at resolv.conf. */
    if (stat(copy->path, &now) != 0)
        now = (struct stat){ 0 };
    if (copy->version != 0 && is_unchanged(&copy->read_at, &now))
        return false;
    struct buf bytes = { 0 };
    int error = file_read(copy->path, LARGEST, &bytes);
    bool settled = error != EMFILE && error != ENFILE;
    if (settled) {
        system_file_replace(which, error == 0 ? buf_peek(&bytes) : SPAN(""));
        copy->read_at = now;
    }
    buf_free(&bytes);
    return settled;
}

struct span system_file(enum system_file which)
{
    if (copies[which].version == 0)
        system_file_refresh(which);
    return buf_peek(&copies[which].bytes);
}

unsigned system_file_version(enum system_file which)
{
    return copies[which].version;
}
