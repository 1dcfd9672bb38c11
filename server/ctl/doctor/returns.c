/* server/ctl/doctor/returns.c - whether reports can find their way back: the return domain's MX
 * record, and the interface that takes them. */
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "server/config/settings.h"
#include "server/ctl/doctor/doctor.h"

enum { SMTP_PORT = 25, GREETING_WAIT_S = 5 };

static bool is_this_node(const struct doctor *doctor, const char *host,
                         const struct dns_answer *addresses)
{
    const struct config *config = doctor->config;
    bool is_ours = span_is(span_of(host), config->hostname);
    for (size_t i = 0; i < doctor->source_count; i++)
        is_ours |= answer_has_address(addresses, &doctor->sources[i].address);
    for (size_t i = 0; i < config->interface_count; i++) {
        struct endpoint bound;
        is_ours |= config->interfaces[i].takes_reports &&
                   endpoint_parse(span_of(config->interfaces[i].host), 0, &bound) &&
                   answer_has_address(addresses, &bound);
    }
    return is_ours;
}

static void check_mail_host(struct doctor *doctor, const char *host)
{
    const struct dns_answer *addresses = inquire(doctor->inquiry, DNS_A, host);
    if (addresses->status == DNS_NO_DATA)
        addresses = inquire(doctor->inquiry, DNS_AAAA, host);
    if (found_dns_outage(doctor, addresses, host))
        return;
    if (addresses->count == 0)
        found(doctor, VERDICT_FAILURE, "names %s, which has no address; give it this relay's",
              host);
    else if (is_this_node(doctor, host, addresses))
        found(doctor, VERDICT_OK, "names %s, which is this relay", host);
    else
        found(doctor, VERDICT_WARNING,
              "names %s, which is not known as this relay; unless that is another node or passes "
              "mail on to one, point the record at %s",
              host, doctor->config->hostname);
}

static void check_mx(struct doctor *doctor, const char *domain)
{
    doctor_turn_to(doctor, "mx", domain);
    const struct dns_answer *hosts = inquire(doctor->inquiry, DNS_MX, domain);
    if (found_dns_outage(doctor, hosts, domain))
        return;
    if (hosts->count == 0 || (hosts->count == 1 && hosts->records[0].name[0] == '\0')) {
        found(doctor, VERDICT_FAILURE,
              "has no MX record that takes mail, so reports are lost; publish \"10 %s.\"",
              doctor->config->hostname);
        return;
    }
    for (size_t i = 0; i < hosts->count; i++)
        check_mail_host(doctor, hosts->records[i].name);
}

/* False if nothing answers there. */
static bool read_greeting(const struct endpoint *address, char *greeting, size_t size)
{
    struct timeval wait = { .tv_sec = GREETING_WAIT_S };
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof wait);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof wait);
    ssize_t got = connect(fd, &address->any, endpoint_size(address)) == 0
                      ? recv(fd, greeting, size - 1, 0)
                      : -1;
    close(fd);
    greeting[got > 0 ? got : 0] = '\0';
    return got > 0;
}

/* A relay that finds port 25 taken starts without it, so the settings alone do not tell. */
static void check_who_answers(struct doctor *doctor, const struct interface_config *interface)
{
    struct endpoint address;
    char greeting[512];
    if (!endpoint_parse(span_of(interface->host != NULL ? interface->host : "127.0.0.1"),
                        (uint16_t)interface->port, &address))
        return;
    char *ours = interface->banner != NULL ? xstrdup(interface->banner)
                                           : xasprintf("Welcome to %s", interface->name);
    if (!read_greeting(&address, greeting, sizeof greeting))
        found(doctor, VERDICT_WARNING,
              "nothing answers on port %d; start the relay, as a user that may take that port",
              (int)interface->port);
    else if (strstr(greeting, ours) == NULL)
        found(doctor, VERDICT_FAILURE,
              "something else answers on port %d; give smtpInterfaces.%s a host of its own",
              (int)interface->port, interface->key);
    else
        found(doctor, VERDICT_OK, "answers on port %d", (int)interface->port);
    free(ours);
}

static void check_interface(struct doctor *doctor, const struct interface_config *interface)
{
    doctor_turn_to(doctor, "mx", interface->key);
    if (interface->port != SMTP_PORT ||
        (interface->host != NULL && host_is_loopback(span_of(interface->host))))
        found(doctor, VERDICT_WARNING,
              "is not on port 25 of a public address, where reports are sent; see that they are "
              "passed on to it");
    if (interface->allowed_networks.count == 0 && !interface->secure &&
        !node_is_on(node_at(interface->options, "useProxy")))
        check_who_answers(doctor, interface);
}

void check_returns(struct doctor *doctor, const char *domain)
{
    const struct config *config = doctor->config;
    check_mx(doctor, domain);
    size_t count = 0;
    for (size_t i = 0; i < config->interface_count; i++) {
        if (config->interfaces[i].takes_reports) {
            check_interface(doctor, &config->interfaces[i]);
            count++;
        }
    }
    doctor_turn_to(doctor, "mx", domain);
    if (count == 0)
        found(doctor, VERDICT_WARNING,
              "no interface here takes its reports; unless another node does, enable one with "
              "reports = true");
}
