#include "server/net/peer_uid.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "base/endpoint.h"

struct question {
    struct nlmsghdr header;
    struct inet_diag_req_v2 request;
};

struct answer {
    struct nlmsghdr header;
    union {
        struct inet_diag_msg socket;
        struct nlmsgerr failure;
    };
};

static bool find_ends(int fd, struct endpoint *own, struct endpoint *peer)
{
    struct endpoint raw_own = { 0 }, raw_peer = { 0 };
    return getsockname(fd, &raw_own.any, &(socklen_t){ sizeof raw_own }) == 0 &&
           getpeername(fd, &raw_peer.any, &(socklen_t){ sizeof raw_peer }) == 0 &&
           endpoint_from_sockaddr(&raw_own.any, own) && endpoint_from_sockaddr(&raw_peer.any, peer);
}

static void put_end(const struct endpoint *end, void *address, __be16 *port)
{
    *port = htons(endpoint_port(end));
    if (end->any.sa_family == AF_INET)
        memcpy(address, &end->v4.sin_addr, sizeof end->v4.sin_addr);
    else
        memcpy(address, &end->v6.sin6_addr, sizeof end->v6.sin6_addr);
}

/* The kernel has answered by the time send() returns. Returns 0 or an errno. */
static int ask_kernel(const struct question *question, struct answer *answer)
{
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return errno;
    bool answered =
        send(fd, question, sizeof *question, 0) > 0 && recv(fd, answer, sizeof *answer, 0) > 0;
    int error = answered ? 0 : errno;
    close(fd);
    return answered && answer->header.nlmsg_type == NLMSG_ERROR ? -answer->failure.error : error;
}

/* A socket that its process has closed has no inode, and is reported as root's. Where no
 * connection matches, the kernel reports a listener on that port instead. */
static bool is_held_open(const struct inet_diag_msg *socket)
{
    return socket->idiag_inode != 0 &&
           (socket->idiag_state == TCP_ESTABLISHED || socket->idiag_state == TCP_FIN_WAIT1 ||
            socket->idiag_state == TCP_FIN_WAIT2);
}

bool peer_uid(int fd, uid_t *uid)
{
    struct endpoint own, peer;
    if (!find_ends(fd, &own, &peer))
        return false;
    struct question question = {
        .header = { .nlmsg_len = sizeof question,
                    .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                    .nlmsg_flags = NLM_F_REQUEST },
        .request = { .sdiag_family = (__u8)peer.any.sa_family,
                     .sdiag_protocol = IPPROTO_TCP,
                     .id.idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } },
    };
    struct inet_diag_sockid *id = &question.request.id;
    put_end(&peer, id->idiag_src, &id->idiag_sport);
    put_end(&own, id->idiag_dst, &id->idiag_dport);
    struct answer answer = { 0 };
    int error = ask_kernel(&question, &answer);
    if (error != 0 || !is_held_open(&answer.socket)) {
        errno = error != 0 ? error : ENOENT;
        return false;
    }
    *uid = answer.socket.idiag_uid;
    /* If this connection was reset meanwhile, the answer may be about another with its ports. */
    return find_ends(fd, &own, &peer);
}
