#include "storage/reach.h"

#include "base/hex.h"
#include "base/wire.h"

enum { USUAL_PORT = 27017 };

/* The master asks too, and should not have to load the driver for it. */
static void read_hosts(struct store_reach *reach, struct span hosts)
{
    reach->logs_in = span_has_any(hosts, "@");
    if (reach->logs_in)
        span_cut(&hosts, '@');
    while (hosts.len > 0) {
        struct span host = span_cut(&hosts, ',');
        if (span_starts(host, "["))
            span_cut(&host, ']');
        span_cut(&host, ':');
        uint64_t port;
        wire_put_int(&reach->ports, span_to_u64(host, &port) ? (uint16_t)port : USUAL_PORT);
    }
}

static void add_file(struct store_reach *reach, struct span escaped)
{
    struct buf path = { 0 };
    percent_decode(escaped, &path);
    wire_put_text(&reach->files, buf_text(&path));
    buf_free(&path);
}

struct store_reach store_reach_of(const char *uri)
{
    struct store_reach reach = { 0 };
    struct span options = span_of(uri), address = span_cut(&options, '?');
    span_cut(&address, '/');
    span_cut(&address, '/');
    read_hosts(&reach, span_cut(&address, '/'));
    while (options.len > 0) {
        struct span value = span_cut(&options, '&'), name = span_cut(&value, '=');
        if (span_is(name, "tlsCAFile") || span_is(name, "sslCertificateAuthorityFile") ||
            span_is(name, "tlsCertificateKeyFile") || span_is(name, "sslClientCertificateKeyFile"))
            add_file(&reach, value);
        if (span_is(name, "authMechanism")) {
            reach.logs_in |= !span_is(value, "DEFAULT");
            reach.uses_kerberos = span_is(value, "GSSAPI");
        }
    }
    return reach;
}

void store_reach_free(struct store_reach *reach)
{
    buf_free(&reach->ports);
    buf_free(&reach->files);
}
