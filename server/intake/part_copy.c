#include "server/intake/part_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdio.h>
#include <sys/queue.h>
#include <unistd.h>

enum {
    ALL_FILES_LIMIT = 512 << 20, /* Of this process. */
    REUSE_LIMIT = 128 << 20,     /* While all files hold more than this, none becomes a spare. */
    SLICE = 64 << 10,
};

struct copy_file {
    FILE *stream;
    int64_t size; /* What lies beyond the present copy is an earlier message's. */
    SLIST_ENTRY(copy_file) link;
    char buffer[SLICE];
};

static SLIST_HEAD(, copy_file) spares;
static size_t files_in_use;
static int64_t all_files_size;

/* NULL, with errno set, if it cannot be made. */
static struct copy_file *make_file(void)
{
    char *path = xasprintf("%s/godwit-XXXXXX", g_get_tmp_dir());
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    free(path);
    if (fd < 0)
        return NULL;
    struct copy_file *file = xcalloc(1, sizeof *file);
    file->stream = must_allocate(fdopen(fd, "w+"));
    setvbuf(file->stream, file->buffer, _IOFBF, sizeof file->buffer);
    return file;
}

static void close_file(struct copy_file *file)
{
    all_files_size -= file->size;
    fclose(file->stream);
    free(file);
}

static struct copy_file *take_spare(void)
{
    struct copy_file *file = SLIST_FIRST(&spares);
    if (file != NULL)
        SLIST_REMOVE_HEAD(&spares, link);
    return file;
}

static void drop(struct part_copy *copy, int error)
{
    struct copy_file *file = copy->file;
    *copy = (struct part_copy){ .error = error };
    if (file == NULL)
        return;
    if (error == 0 && all_files_size <= REUSE_LIMIT && fseek(file->stream, 0, SEEK_SET) == 0)
        SLIST_INSERT_HEAD(&spares, file, link);
    else
        close_file(file);
    files_in_use--;
    while (files_in_use == 0 && (file = take_spare()) != NULL)
        close_file(file);
}

void part_copy_start(struct part_copy *copy)
{
    *copy = (struct part_copy){ .file = SLIST_EMPTY(&spares) ? make_file() : take_spare() };
    if (copy->file != NULL)
        files_in_use++;
    else
        copy->error = errno;
}

void part_copy_write(struct part_copy *copy, struct span bytes)
{
    struct copy_file *file = copy->file;
    if (file == NULL)
        return;
    copy->size += (int64_t)bytes.len;
    if (copy->size > file->size) {
        all_files_size += copy->size - file->size;
        file->size = copy->size;
    }
    if (copy->size > PART_COPY_LIMIT)
        drop(copy, EFBIG);
    else if (all_files_size > ALL_FILES_LIMIT)
        drop(copy, EDQUOT);
    else if (fwrite(bytes.ptr, 1, bytes.len, file->stream) < bytes.len)
        drop(copy, errno);
}

bool part_copy_read(struct part_copy *copy, struct buf *out)
{
    size_t wanted = (size_t)MIN(copy->size - copy->read, SLICE);
    if (wanted == 0)
        return false;
    FILE *stream = copy->file->stream;
    errno = EIO; /* A file that ends too early sets none. */
    if ((copy->read == 0 && fseek(stream, 0, SEEK_SET) != 0) ||
        fread(buf_reserve(out, wanted), 1, wanted, stream) < wanted) {
        drop(copy, errno);
        return false;
    }
    buf_commit(out, wanted);
    copy->read += (int64_t)wanted;
    return true;
}

void part_copy_free(struct part_copy *copy)
{
    drop(copy, 0);
}
