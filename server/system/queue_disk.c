#include "server/system/queue_disk.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/statvfs.h>

static int folder_fd = -1;

void queue_disk_open(const char *folder)
{
    folder_fd = open(folder, O_PATH | O_CLOEXEC);
}

int64_t queue_disk_room(void)
{
    struct statvfs disk;
    return fstatvfs(folder_fd, &disk) == 0 ? (int64_t)(disk.f_bavail * disk.f_frsize) : INT64_MAX;
}

int64_t queue_disk_size(void)
{
    struct statvfs disk;
    bool known = fstatvfs(folder_fd, &disk) == 0 && disk.f_blocks > 0;
    return known ? (int64_t)(disk.f_blocks * disk.f_frsize) : INT64_MAX;
}
