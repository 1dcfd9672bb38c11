#include "t/unit/unit.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "server/ipc/master_socket.h"

enum { PASSRIGHTS_OPTION = 83 };

static ssize_t send_descriptor(int to, int fd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof fd)];
    } control = { .header = { .cmsg_len = CMSG_LEN(sizeof fd),
                              .cmsg_level = SOL_SOCKET,
                              .cmsg_type = SCM_RIGHTS } };
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    return sendmsg(to,
                   &(struct msghdr){ .msg_iov = &(struct iovec){ &(char){ 0 }, 1 },
                                     .msg_iovlen = 1,
                                     .msg_control = &control,
                                     .msg_controllen = sizeof control },
                   0);
}

START_TEST(a_client_finds_the_listener_and_can_pass_it_no_descriptor)
{
    char prefix[64];
    snprintf(prefix, sizeof prefix, "godwit/test/%d/", getpid());
    int listener = master_socket_listen(prefix, 1), passes;
    FILE *list = master_sockets_list();
    struct ucred peer;
    int client = master_sockets_connect_next(list, prefix, &peer);
    ck_assert_int_ge(client, 0);
    ck_assert_int_eq(peer.pid, getpid());
    /* An older kernel cannot refuse them. */
    if (getsockopt(client, SOL_SOCKET, PASSRIGHTS_OPTION, &passes, &(socklen_t){ sizeof passes }) ==
        0) {
        ck_assert_int_eq(send_descriptor(client, fileno(list)), -1);
        ck_assert_int_eq(errno, EPERM);
    }
    fclose(list);
    close(client);
    close(listener);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_client_finds_the_listener_and_can_pass_it_no_descriptor);
}
