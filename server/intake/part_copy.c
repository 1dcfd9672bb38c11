#include "server/intake/part_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <sys/queue.h>
#include <unistd.h>

enum {
    ALL_AREAS_LIMIT = 512 << 20, /* Of this process. */
    REUSE_LIMIT = 128 << 20,     /* While all areas hold more than this, a spare is emptied. */
    SLICE = 64 << 10,
};

/* PART_COPY_LIMIT bytes of the file, which take room only where they were written. */
struct copy_area {
    int64_t start;
    int64_t size; /* What lies beyond the present copy is an earlier message's. */
    struct buf unwritten;
    SLIST_ENTRY(copy_area) link;
};

static int file = -1, file_error;
static SLIST_HEAD(, copy_area) spares;
static size_t areas_made, areas_in_use;
static int64_t all_areas_size;

void part_copies_open(void)
{
    if (file >= 0 || file_error != 0)
        return;
    char *path = xasprintf("%s/godwit-XXXXXX", g_get_tmp_dir());
    file = mkostemp(path, O_CLOEXEC);
    if (file >= 0)
        unlink(path);
    else
        file_error = errno;
    free(path);
}

static struct copy_area *take_area(void)
{
    struct copy_area *area = SLIST_FIRST(&spares);
    if (area != NULL) {
        SLIST_REMOVE_HEAD(&spares, link);
    } else {
        area = xcalloc(1, sizeof *area);
        area->start = (int64_t)areas_made++ * PART_COPY_LIMIT;
    }
    return area;
}

static void empty_file(void)
{
    for (; areas_made > 0; areas_made--)
        free(take_area());
    if (ftruncate64(file, 0) == 0)
        all_areas_size = 0;
}

static void drop(struct part_copy *copy, int error)
{
    struct copy_area *area = copy->area;
    *copy = (struct part_copy){ .error = error };
    if (area == NULL)
        return;
    buf_free(&area->unwritten);
    if ((error != 0 || all_areas_size > REUSE_LIMIT) &&
        fallocate64(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, area->start,
                    PART_COPY_LIMIT) == 0) {
        all_areas_size -= area->size;
        area->size = 0;
    }
    SLIST_INSERT_HEAD(&spares, area, link);
    if (--areas_in_use == 0)
        empty_file();
}

void part_copy_start(struct part_copy *copy)
{
    part_copies_open();
    *copy = (struct part_copy){ .area = file >= 0 ? take_area() : NULL, .error = file_error };
    areas_in_use += file >= 0;
}

/* False if that lost the copy. */
static bool write_out(struct part_copy *copy)
{
    struct buf *bytes = &copy->area->unwritten;
    while (buf_len(bytes) > 0) {
        ssize_t written = pwrite64(file, buf_peek(bytes).ptr, buf_len(bytes),
                                   copy->area->start + copy->size - (int64_t)buf_len(bytes));
        if (written < 0) {
            drop(copy, errno == EFBIG ? EDQUOT : errno); /* The part itself is not too large. */
            return false;
        }
        buf_consume(bytes, (size_t)written);
    }
    return true;
}

void part_copy_write(struct part_copy *copy, struct span bytes)
{
    struct copy_area *area = copy->area;
    if (area == NULL)
        return;
    copy->size += (int64_t)bytes.len;
    if (copy->size > area->size) {
        all_areas_size += copy->size - area->size;
        area->size = copy->size;
    }
    buf_append(&area->unwritten, bytes);
    if (copy->size > PART_COPY_LIMIT)
        drop(copy, EFBIG);
    else if (all_areas_size > ALL_AREAS_LIMIT)
        drop(copy, EDQUOT);
    else if (buf_len(&area->unwritten) >= SLICE)
        write_out(copy);
}

void part_copy_truncate(struct part_copy *copy, int64_t size)
{
    if (copy->area != NULL && write_out(copy))
        copy->size = size;
}

bool part_copy_read(struct part_copy *copy, struct buf *out)
{
    size_t wanted = (size_t)MIN(copy->size - copy->read, SLICE);
    if (wanted == 0 || !write_out(copy))
        return false;
    errno = EIO; /* A file that ends too early sets none. */
    if (pread64(file, buf_reserve(out, wanted), wanted, copy->area->start + copy->read) <
        (ssize_t)wanted) {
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
