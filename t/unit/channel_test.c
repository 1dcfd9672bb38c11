#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/log.h"
#include "base/loop.h"
#include "t/unit/unit.h"

enum { FRAMES = 200 };

static struct channel *near, *far;
static unsigned received, stop_at;
static bool closed;

static size_t size_of_frame(unsigned number)
{
    return number % 50 == 1 ? 3000000 : number;
}

/* Every frame brings a file whose size is the frame's number. */
static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    ck_assert_uint_eq(type, received++);
    ck_assert_uint_eq(payload->rest.len, size_of_frame(type));
    ck_assert(payload->rest.len == 0 || payload->rest.ptr[payload->rest.len - 1] == (char)type);
    int fd = channel_take_fd(far);
    ck_assert_int_eq(lseek(fd, 0, SEEK_END), type);
    close(fd);
    if (received == FRAMES)
        channel_free(&near);
    if (received == stop_at)
        channel_free(&far);
    return true;
}

static void on_closed(void *handle)
{
    closed = true;
    channel_free(handle);
}

static const struct channel_events events = { on_frame, on_closed };

static void send_frames(void)
{
    int fds[2];
    loop_open();
    ck_assert(channel_pair(fds));
    near = channel_new(fds[0], &events, &near);
    far = channel_new(fds[1], &events, &far);
    for (unsigned number = 0; number < FRAMES; number++) {
        int file = memfd_create("passed", 0);
        ck_assert_int_eq(ftruncate(file, number), 0);
        channel_attach_fd(near, file);
        struct buf *out = channel_begin(near, number);
        memset(buf_reserve(out, size_of_frame(number)), (int)number, size_of_frame(number));
        buf_commit(out, size_of_frame(number));
        channel_end(near);
    }
    loop_run();
}

START_TEST(frames_and_descriptors_arrive_in_order_before_the_end)
{
    send_frames();
    ck_assert_uint_eq(received, FRAMES);
    ck_assert(closed);
}
END_TEST

START_TEST(a_channel_can_be_freed_from_its_callback)
{
    stop_at = 3;
    send_frames();
    ck_assert_uint_eq(received, 3);
    ck_assert(closed);
}
END_TEST

START_TEST(an_oversize_frame_closes_the_channel)
{
    int fds[2];
    const uint32_t header[] = { 0, CHANNEL_FRAME_LIMIT + 1 };
    log_set_level(LEVEL_SILENT);
    loop_open();
    ck_assert(channel_pair(fds));
    far = channel_new(fds[1], &events, &far);
    ck_assert_int_eq(write(fds[0], header, sizeof header), sizeof header);
    loop_run();
    ck_assert(closed && received == 0);
}
END_TEST

static bool count_frame(void *arg, unsigned type, struct wire *payload)
{
    received++;
    return true;
}

START_TEST(a_burst_leaves_no_large_buffer_behind)
{
    enum { SIZE = 3000000 };
    static const struct channel_events counting = { count_frame, on_closed };
    int fds[2];
    loop_open();
    ck_assert(channel_pair(fds));
    near = channel_new(fds[0], &counting, &near);
    far = channel_new(fds[1], &counting, &far);
    struct buf *output = channel_begin(near, 0);
    memset(buf_reserve(output, SIZE), 'x', SIZE);
    buf_commit(output, SIZE);
    channel_end(near);
    while (received == 0 || output->capacity > 0)
        ev_run(process_loop, EVRUN_ONCE);
    channel_send(near, 0);
    while (received == 1)
        ev_run(process_loop, EVRUN_ONCE);
    ck_assert(received == 2 && !closed);
    channel_free(&near);
    channel_free(&far);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, frames_and_descriptors_arrive_in_order_before_the_end);
    tcase_add_test(tests, a_channel_can_be_freed_from_its_callback);
    tcase_add_test(tests, an_oversize_frame_closes_the_channel);
    tcase_add_test(tests, a_burst_leaves_no_large_buffer_behind);
}
