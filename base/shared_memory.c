#include "base/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text_file.h"

static void close_keeping_errno(int fd)
{
    int failure = errno;
    close(fd);
    errno = failure;
}

int shared_memory_new(const char *name, struct span start, size_t size)
{
    int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd < 0 || (write_all(fd, start) && ftruncate(fd, (off_t)size) == 0))
        return fd;
    close_keeping_errno(fd);
    return -1;
}

int shared_memory_read_only(int fd)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, O_RDONLY | O_CLOEXEC);
}

void *shared_memory_map(int fd, size_t size)
{
    bool writable = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR;
    void *memory = mmap(NULL, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
    close_keeping_errno(fd);
    return memory != MAP_FAILED ? memory : NULL;
}
