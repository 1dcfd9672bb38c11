#include "server/system/guarded_open.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/span.h"

enum { LINKS_ALLOWED = 40, FOLDER_FLAGS = O_PATH | O_DIRECTORY | O_CLOEXEC };

/* A walk opens each name of the path from the folder before it, so that none can be swapped. */
struct walk {
    int folder;
    char *path;
    struct span rest;
    int links;
};

static bool is_roots_alone(int folder)
{
    struct stat status;
    return fstat(folder, &status) == 0 && status.st_uid == 0 &&
           (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/* The links in /proc, where /dev/stdout leads, are the kernel's and need not spell a path. */
static bool is_in_proc(int folder)
{
    struct statfs filesystem;
    return fstatfs(folder, &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC;
}

static bool has_several_names(int fd)
{
    struct stat status;
    return fstat(fd, &status) != 0 || (!S_ISDIR(status.st_mode) && status.st_nlink > 1);
}

static void enter(struct walk *walk, int folder)
{
    close(walk->folder);
    walk->folder = folder;
}

static void set_course(struct walk *walk, char *path)
{
    free(walk->path);
    walk->path = path;
    walk->rest = span_of(path);
    if (path[0] == '/')
        enter(walk, open("/", FOLDER_FLAGS));
}

/* Follows a name that open() refused, if it is a trusted link. Returns an errno value, or 0. */
static int follow_link(struct walk *walk, const char *name)
{
    int failure = errno;
    char target[PATH_MAX];
    ssize_t length = readlinkat(walk->folder, name, target, sizeof target);
    if (length <= 0)
        return failure;
    if (!is_roots_alone(walk->folder))
        return EMLINK;
    if (++walk->links > LINKS_ALLOWED)
        return ELOOP;
    set_course(walk, xasprintf("%.*s%s%.*s", (int)length, target, walk->rest.len > 0 ? "/" : "",
                               SPAN_ARG(walk->rest)));
    return 0;
}

/* Returns an errno value, or 0. Sets *fd at the last name. */
static int step(struct walk *walk, int flags, mode_t mode, int *fd)
{
    char name[NAME_MAX + 1];
    struct span next = span_cut(&walk->rest, '/');
    if (!span_copy(name, sizeof name, next.len > 0 ? next : SPAN(".")))
        return ENAMETOOLONG;
    bool last = walk->rest.len == 0;
    int no_follow = is_in_proc(walk->folder) ? 0 : O_NOFOLLOW;
    int opened = openat(walk->folder, name, (last ? flags : FOLDER_FLAGS) | no_follow, mode);
    if (opened < 0)
        return follow_link(walk, name);
    if (has_several_names(opened) && !is_roots_alone(walk->folder)) {
        close(opened);
        return EMLINK;
    }
    if (last)
        *fd = opened;
    else
        enter(walk, opened);
    return 0;
}

int guarded_open(const char *path, int flags, mode_t mode)
{
    if (geteuid() != 0)
        return open(path, flags, mode);
    struct walk walk = { .folder = open(".", FOLDER_FLAGS) };
    set_course(&walk, xstrdup(path));
    int fd = -1;
    int failure = 0;
    while (fd < 0 && failure == 0)
        failure = step(&walk, flags, mode, &fd);
    close(walk.folder);
    free(walk.path);
    errno = failure;
    return fd;
}

const char *guarded_open_error(int error)
{
    return error == EMLINK ? "root does not follow a link in a folder that others can write to"
                           : strerror(error);
}
